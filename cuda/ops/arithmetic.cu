// Ops that work value by value.
#include <algorithm>

#include "math/activation.h"
#include "ops/map.cuh"

namespace duskdet::cuda {
namespace {

// Not inlined, so that all kernels share one copy of the many activations.
__device__ __noinline__ float activate_any(Activation activation, float x) { return activate(activation, x); }

__device__ __forceinline__ Run activated(Activation activation, Run run) {
  if (activation == Activation::kLinear) return run;
#pragma unroll
  for (float& x : run.values)
    x = activation == Activation::kLeaky ? activate(Activation::kLeaky, x) : activate_any(activation, x);
  return run;
}

struct EpilogueFunctor {
  Tensor input, residual;
  DevicePointer<const float> bias;
  Activation activation, final_activation;

  template <class T>
  __device__ Run run(Position at, int channel) const {
    const auto plus = [](Run sum, const Run& other) {
#pragma unroll
      for (int i = 0; i < kChannelRun; ++i) sum[i] += other[i];
      return sum;
    };
    Run result = run_at<T>(input, at, channel);
    result = activated(activation, bias ? plus(result, load_run(&bias[channel])) : result);
    return residual.data ? activated(final_activation, plus(result, run_at<T>(residual, at, channel)))
                         : result;
  }
};

struct AddFunctor {
  static constexpr int kMaxTerms = 3;

  struct Term {
    Tensor tensor;
    DevicePointer<const float> weights;
    int sample = 1, spread = 1;
  };

  Term first, terms[kMaxTerms];
  int count;
  float alpha, beta;
  Activation activation;

  template <class T>
  __device__ Run run(Position at, int channel) const {
    const auto weight = [&](const Term& term, int c) {
      return term.weights && c < first.tensor.shape.c ? term.weights[c] : 1;
    };
    Run sum = run_at<T>(first.tensor, at, channel);
#pragma unroll
    for (int i = 0; i < kChannelRun; ++i) sum[i] *= weight(first, channel + i);
#pragma unroll 1
    for (int t = 0; t < count; ++t) {
      const Term& term = terms[t];
      const Shape& shape = term.tensor.shape;
      Position from{at.image, at.y * term.sample, at.x * term.sample};
      if (term.spread > 1) {
        if (at.y % term.spread || at.x % term.spread) continue;
        from = {at.image, at.y / term.spread, at.x / term.spread};
      }
      if (channel >= shape.c || from.y >= shape.h || from.x >= shape.w) continue;
      const Run other = run_at<T>(term.tensor, from, channel);
#pragma unroll
      for (int i = 0; i < kChannelRun; ++i) {
        if (channel + i < shape.c) sum[i] = alpha * sum[i] + beta * weight(term, channel + i) * other[i];
      }
    }
    return activated(activation, sum);
  }
};

struct MultiplyFunctor {
  Tensor input, factors;
  Multiply op;

  template <class T>
  __device__ Run run(Position at, int channel) const {
    using enum Multiply::Broadcast;
    const Run by = run_at<T>(factors, op.over == kPixels ? Position{at.image, 0, 0} : at,
                             op.over == kChannels ? 0 : channel);
    Run product = run_at<T>(input, at, channel);
#pragma unroll
    for (int i = 0; i < kChannelRun; ++i) product[i] *= op.over == kChannels ? by[0] : by[i];
    return activated(op.activation, product);
  }
};

}  // namespace

Launch launch_of(const Activate& op, const Operands& operands) {
  return map_runs(operands, EpilogueFunctor{.input = operands.inputs[0], .activation = op.activation});
}

Launch apply_epilogue(const Convolution& op, const Operands& operands) {
  const Tensor residual = operands.inputs.empty() ? Tensor{} : operands.inputs[0];
  return map_runs(operands, EpilogueFunctor{operands.output, residual, operands.weights, op.activation,
                                            op.final_activation});
}

std::vector<Launch> launches_of(const Add& op, const Operands& operands) {
  const Shape shape = operands.output.shape;
  const auto term = [&](int i) {
    const int width = operands.inputs[i].shape.w;
    return AddFunctor::Term{operands.inputs[i],
                            operands.weights ? operands.weights + i * shape.c : operands.weights,
                            std::max(width / shape.w, 1), std::max(shape.w / width, 1)};
  };
  const int count = static_cast<int>(operands.inputs.size());
  std::vector<Launch> launches;
  int next = 1;
  do {
    const AddFunctor::Term sum_so_far{operands.output, {}, 1, 1};
    AddFunctor functor{next == 1 ? term(0) : sum_so_far, {}, 0, op.alpha, op.beta};
    while (functor.count < AddFunctor::kMaxTerms && next < count)
      functor.terms[functor.count++] = term(next++);
    functor.activation = next == count ? op.activation : Activation::kLinear;
    launches.push_back(map_runs(operands, functor));
  } while (next < count);
  return launches;
}

Launch launch_of(const Multiply& op, const Operands& operands) {
  return map_runs(operands, MultiplyFunctor{operands.inputs[0], operands.inputs[1], op});
}

}  // namespace duskdet::cuda
