// Ops that put values in other places.
#include "math/reorg.h"
#include "ops/map.cuh"

namespace duskdet::cuda {
namespace {

struct UpsampleFunctor {
  Tensor input;
  Divisor stride;
  float scale;

  template <class T>
  __device__ Run run(Position at, int channel) const {
    Run run =
        run_at<T>(input, {at.image, stride.divide(at.y).quotient, stride.divide(at.x).quotient}, channel);
#pragma unroll
    for (float& x : run.values) x *= scale;
    return run;
  }
};

// From fp16 to the steps of a quantised type, which the store then rounds.
struct QuantizeFunctor {
  Tensor input;
  Quantizer quantizer;

  template <class T>
  __device__ Run run(Position at, int channel) const {
    return quantizer(run_at<Half>(input, at, channel));
  }
};

// For channels that begin or end inside a run. A thread takes one run of the target, and stores it whole if
// it is.
template <class T>
__global__ __launch_bounds__(kMapThreads) void copy_unaligned(Tensor input, Tensor output, int lead,
                                                              Divisor runs) {
  release_successors();
  const auto [pixel, run] = runs.divide(blockIdx.x * kMapThreads + threadIdx.x);
  const int first = run * kChannelRun - lead, channels = output.shape.c;
  wait_for_predecessors();
  if (pixel >= output.shape.pixels()) return;
  const T* source = input.pixel<T>(pixel) + first;
  T* target = output.pixel<T>(pixel) + first;
  if (first >= 0 && first + kChannelRun <= channels) {
    Run values;
#pragma unroll
    for (int i = 0; i < kChannelRun; ++i) values[i] = source[i];
    store_run(target, values);
  } else {
#pragma unroll
    for (int i = 0; i < kChannelRun; ++i) {
      if (first + i >= 0 && first + i < channels) target[i] = source[i];
    }
  }
}

struct ReorgFunctor {
  Tensor input;
  Shape wide, output;
  Reorg op;

  template <class T>
  __device__ T value(Position at, int channel) const {
    const int index = (channel * output.h + at.y) * output.w + at.x;
    return at_planar_index<T>(input, at.image,
                              op.reverse ? depth_to_space_source(index, wide, op.stride)
                                         : space_to_depth_source(index, wide, op.stride));
  }
};

}  // namespace

Launch launch_of(const Upsample& op, const Operands& operands) {
  return select_runs(operands, UpsampleFunctor{operands.inputs[0], Divisor(op.stride), op.scale});
}

Launch launch_of(const Copy&, const Operands& operands) {
  const Tensor &input = operands.inputs[0], &output = operands.output;
  const auto lead = [&](const Tensor& tensor) {
    return static_cast<int>(tensor.data.address() / bytes_of(operands.output.type) % kChannelRun);
  };
  if (lead(input) == 0 && lead(output) == 0 && output.shape.c % kChannelRun == 0)
    return launch_of(Upsample{.stride = 1}, operands);
  const int runs = ceil_div(lead(output) + output.shape.c, kChannelRun);
  return with_stored_type(operands.output.type, [&]<class T>(T) {
    return Launch(copy_unaligned<T>, grid_for(output.shape.pixels() * runs), input, output, lead(output),
                  Divisor(runs));
  });
}

Launch quantize(const Operands& operands, ValueType type) {
  return map_runs_as<Byte>(operands, QuantizeFunctor{operands.inputs[0], Quantizer(type)});
}

Launch launch_of(const Reorg& op, const Operands& operands) {
  const Tensor& input = operands.inputs[0];
  return map_values(operands, ReorgFunctor{input, wide_shape(op, input.shape), operands.output.shape, op});
}

}  // namespace duskdet::cuda
