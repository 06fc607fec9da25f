#include "random_model.h"

#include <unistd.h>

#include <cmath>
#include <cstdlib>
#include <utility>

#include "core/errors.h"

namespace duskdet::testing {
namespace {

// Keeps the reference kernels quick, under an emulator too.
constexpr double kMaxLayerFlops = 12e6;

class CfgWriter {
 public:
  explicit CfgWriter(std::uint32_t seed) : random_(seed) {
    const int width = random_.between(1, 44), height = random_.between(1, 44),
              channels = random_.pick({1, 3, 3, 3, 4, 16, 50});
    cfg_ = text("[net]\nwidth=", width, "\nheight=", height, "\nchannels=", channels, "\n");
    shape_ = {1, channels, height, width};
  }

  std::string write() {
    const int layers = random_.between(2, 12);
    while (layers_ < layers) append(propose());
    if (random_.one_in(2))
      append("[convolutional]\nfilters=14\nactivation=linear\n[yolo]\nclasses=2\nnum=2\nanchors=4,6,12,9\n");
    return cfg_;
  }

 private:
  // Layers that do not fit are dropped.
  void append(const std::string& sections) {
    try {
      const darknet::Model model = darknet::parse_model(cfg_ + sections, "random.cfg");
      const std::vector<Shape> shapes = model.shapes(model.input);
      for (std::size_t id = 1; id < shapes.size(); ++id) {
        const Node& node = model.graph.nodes[id];
        if (flops(node.op, shapes[node.inputs[0]], shapes[id]) > kMaxLayerFlops ||
            shapes[id].values() > 200'000)
          return;
      }
      cfg_ += sections;
      layers_ = static_cast<int>(model.layers.size());
      shape_ = shapes[model.layers.back().output];
    } catch (const CfgError&) {
    }
  }

  int channels() {
    return random_.one_in(2) ? random_.pick({8, 16, 32, 48, 64, 80}) : random_.between(1, 70);
  }
  int earlier() { return -random_.between(1, std::max(layers_, 1)); }

  // Stair is left out: at its steps, rounding decides the result.
  std::string activation() {
    const auto common = random_.pick<std::string_view>({"linear", "leaky", "leaky", "mish", "swish"});
    return text(
        "activation=",
        random_.one_in(4) ? kActivationNames[random_.between(0, kActivationNames.size() - 2)] : common, "\n");
  }

  std::string convolution(int filters, int size, int stride, int groups = 1) {
    const bool normalize = random_.one_in(2), pad = !random_.one_in(6);
    return text("[convolutional]\nfilters=", filters, "\nsize=", size, "\nstride=", stride,
                "\ngroups=", groups, "\nbatch_normalize=", normalize, "\npad=", pad, "\n", activation());
  }

  std::string propose() {
    const int filters = channels(), stride = random_.pick({1, 1, 2}), size = random_.pick({1, 2, 3, 3, 5, 7});
    const int source = earlier(), other = earlier(), groups = random_.pick({2, 3, 4, 8});
    switch (random_.between(0, 18)) {
      case 0:
      case 1: return convolution(filters, 3, stride);
      case 2: return convolution(filters, 1, 1);
      case 3: return convolution(filters, size, stride) + text("stride_x=", groups - 1, "\n");
      case 4: return convolution(filters, 3, stride, random_.one_in(2) ? 1 : filters) + "dilation=2\n";
      case 5: return convolution(ceil_div(filters, groups) * groups, size, stride, groups);
      case 6: return convolution(shape_.c, size, stride, shape_.c);
      case 7: {
        std::string block = convolution(filters, 1, 1);
        block += convolution(filters, random_.pick({3, 5}), stride, filters);
        return block + convolution(shape_.c, 1, 1) + (stride == 1 ? "[shortcut]\nfrom=-4\n" : "");
      }
      case 8: {
        const std::string branch = convolution(shape_.c, random_.pick({1, 3}), 1);
        return branch + "[shortcut]\nfrom=-2\n" + activation();
      }
      case 9: return convolution(filters, 3, 1) + "[maxpool]\nsize=2\nstride=2\n";
      case 10:
        return text(random_.one_in(4) ? "[local_avgpool]" : "[maxpool]", "\nsize=", size, "\nstride=", stride,
                    "\n");
      case 11: return text("[route]\nlayers=", source, ",", other, "\n");
      case 12: return text("[route]\nlayers=", source, "\ngroups=2\ngroup_id=", stride - 1, "\n");
      case 13:
        return text("[shortcut]\nfrom=", source, stride > 1 ? text(",", other) : "", "\n",
                    size == 1 ? "weights_type=per_channel\n" : "", activation());
      case 14: return text("[upsample]\nstride=", groups < 4 ? groups : -2, "\n");
      case 15: return "[avgpool]\n" + convolution(shape_.c, 1, 1) + "[scale_channels]\nfrom=-3\n";
      case 16: return convolution(shape_.c, 1, 1) + "[sam]\nfrom=-2\n";
      case 17: return "[activation]\n" + activation();
      default:
        return random_.pick<std::string>(
            {"[reorg3d]\nstride=2\n", "[batchnorm]\n", "[dropout]\n", "[connected]\noutput=20\n"});
    }
  }

  Random random_;
  std::string cfg_;
  Shape shape_;
  int layers_ = 0;
};

}  // namespace

std::vector<float> Random::values(std::size_t count, float low, float high) {
  std::vector<float> result(count);
  for (float& value : result) value = uniform(low, high);
  return result;
}

std::string random_cfg(std::uint32_t seed) { return CfgWriter(seed).write(); }

int network_count() {
  const char* count = std::getenv("DUSKDET_TEST_NETWORKS");
  return count ? std::atoi(count) : 150;
}

ParameterValues random_values(const darknet::Model& model, std::uint32_t seed) {
  using enum Parameter::Role;
  Random random(seed);
  ParameterValues values;
  for (const Parameter& parameter : model.graph.parameters) values.push_back(neutral_values(parameter));
  for (const darknet::Layer& layer : model.layers) {
    for (const darknet::StoredArray& array : layer.arrays) {
      const Parameter& parameter = model.graph.parameters[array.parameter];
      const float bound = parameter.role == kWeights ? std::sqrt(4.f * array.rows / parameter.count) : 0.3f;
      const float centre =
          parameter.role == kWeights || parameter.role == kBias || parameter.role == kMean ? 0 : 1;
      values[array.parameter] = random.values(parameter.count, centre - bound, centre + bound);
    }
  }
  return values;
}

TemporaryFile::TemporaryFile() {
  std::string name = std::filesystem::temp_directory_path() / "duskdet-test-XXXXXX";
  const int descriptor = mkstemp(name.data());
  if (descriptor < 0) throw std::runtime_error("cannot create " + name);
  close(descriptor);
  path_ = name;
}

TemporaryFile::~TemporaryFile() {
  std::error_code ignored;
  std::filesystem::remove(path_, ignored);
}

}  // namespace duskdet::testing
