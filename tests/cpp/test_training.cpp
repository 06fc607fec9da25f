// The trainer on the CPU. The Python tests judge its gradients; these let the sanitizers watch its memory.
#include <doctest.h>

#include <algorithm>
#include <cmath>
#include <memory>

#include "core/errors.h"
#include "random_model.h"
#include "runtime/devices.h"
#include "training/trainer.h"

namespace duskdet::testing {
namespace {

std::shared_ptr<const darknet::Model> parse(const std::string& cfg) {
  return std::make_shared<const darknet::Model>(darknet::parse_model(cfg, "test.cfg"));
}

// Some lie partly outside the image.
training::Truths random_truths(Random& random) {
  training::Truths truths(random.between(0, 5));
  for (Truth& truth : truths) {
    const auto place = [&] { return random.one_in(6) ? random.pick({0.f, 1.f}) : random.uniform(0, 1); };
    truth = {{place(), place(), random.uniform(0.01f, 1), random.uniform(0.01f, 1)}, random.between(0, 1)};
  }
  return truths;
}

bool is_finite(const std::vector<float>& values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

TEST_CASE("random networks take a step on each instruction set, with the loss of the plain kernels") {
  int trained = 0;
  for (int seed = 0; seed < network_count(); ++seed) {
    const std::string cfg = random_cfg(seed);
    CAPTURE(cfg);
    const auto model = parse(cfg);
    if (model->heads.empty()) continue;
    ++trained;
    Random random(seed);
    Shape shape = model->input;
    shape.n = 3;
    const std::vector<float> images = random.values(shape.values(), 0, 1);
    const std::vector truths = {random_truths(random), random_truths(random), random_truths(random)};
    const auto step = [&](const std::string& kernels) {
      Trainer trainer(model, {}, {.backend = {.threads = 1 + seed % 3, .kernels = kernels}});
      const float loss = trainer.step_on(shape, images, truths).loss;
      REQUIRE(is_finite(trainer.state().buffers.at("values")));
      return loss;
    };
    const float expected = step("reference");
    for (const std::string& kernels : usable_instruction_sets()) {
      CAPTURE(kernels);
      CHECK(step(kernels) == doctest::Approx(expected).epsilon(1e-3));
    }
  }
  CHECK(trained > 0);
}

TEST_CASE("each head and augmentation trains on images of any size, and goes on from a saved state") {
  const std::string kHeads[] = {"filters=14\n[yolo]\niou_loss=ciou\niou_thresh=0.2\nrandom=1\n",
                                "filters=14\n[region]\nsoftmax=1\nrescore=1\n",
                                "filters=22\n[Gaussian_yolo]\nmax=2\n"};
  const std::string kAugmentations[] = {"mosaic=1\nblur=1\nadam=1",
                                        "mixup=1\nletter_box=1\ngaussian_noise=20",
                                        "mosaic=1\nmosaic_bound=1\nletter_box=1\nblur=5\nema_alpha=0.9"};
  Random random(0);
  for (const std::string& head : kHeads) {
    for (const std::string& augmentation : kAugmentations) {
      const std::string cfg =
          text("[net]\nwidth=32\nheight=32\nchannels=3\nbatch=4\nsubdivisions=2\nmax_batches=4\nhue=0.1\n",
               augmentation,
               "\n[convolutional]\nfilters=5\nsize=3\nstride=4\npad=1\nbatch_normalize=1\nactivation=mish\n"
               "[convolutional]\nactivation=linear\n",
               head, "classes=2\nnum=2\nanchors=2,3,7,5\njitter=0.4\nresize=1.5\n");
      CAPTURE(cfg);
      std::vector<std::vector<std::uint8_t>> pixels;
      std::vector<training::Truths> labels;
      training::HostImages images;
      for (const Size size : {Size{1, 1}, {2, 301}, {257, 1}, {31, 33}, {90, 70}}) {
        const int index = static_cast<int>(labels.size());
        images[index] = {pixels.emplace_back(size.width * size.height * 3, 50 * index), size};
        labels.push_back(random_truths(random));
      }
      const auto train = [&](const TrainerState* start, int steps) {
        Trainer trainer(parse(cfg), {}, {.backend = {.threads = 2}});
        trainer.set_labels(labels);
        if (start) trainer.restore(*start), trainer.cache_image(3, images[3]);
        for (int i = 0; i < steps; ++i) trainer.step(images);
        return trainer.state();
      };
      const TrainerState half = train(nullptr, 2), whole = train(nullptr, 4);
      REQUIRE(is_finite(whole.buffers.at("values")));
      CHECK(whole.buffers != half.buffers);
      CHECK(whole.buffers == train(&half, 2).buffers);
    }
  }
}

}  // namespace
}  // namespace duskdet::testing
