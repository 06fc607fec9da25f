// The loops that run the portable training kernels on a CPU. See training/kernels/view.h.
#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <vector>

#include "cpu/convolution/convolution.h"
#include "training/kernels/view.h"
#include "training/scratch.h"

namespace duskdet::cpu {

// What all programs of a device share.
struct DeviceState {
  DeviceState(training::Device& device, int threads, InstructionSet best)
      : set(best),
        pool(threads),
        wide(kernels_for(set), pool),
        narrow(kernels_for(std::min(set, InstructionSet::kAvx2)), pool),
        scratch(device) {}

  InstructionSet set;
  ThreadPool pool;
  Workspace wide, narrow;  // The second has vectors no longer than a pack.
  training::Scratch scratch;
  Buffer weight_gradient_sums;
  std::vector<double> channel_sums;
};

struct Recording {
  std::vector<std::function<void()>> kernels;
  std::vector<training::Memory> memory;
};

// A kernel and all that it calls are inlined here, so a second instruction set needs no second copy of any
// function that the linker could mix up.
template <class Body>
[[gnu::flatten]] void run_baseline(const Body& body, std::int64_t task, float* scratch) {
  body(task, scratch);
}

template <class Body>
#if defined(__x86_64__)
[[gnu::target("avx2,fma")]]
#endif
[[gnu::flatten]] void run_with_avx2(const Body& body, std::int64_t task, float* scratch) {
  body(task, scratch);
}

// Calls visit(coord) for the pixels from `begin` to `end`.
template <class Visit>
void walk(Shape shape, std::int64_t begin, std::int64_t end, const Visit& visit) {
  const int first = static_cast<int>(begin), row = first / shape.w;
  for (training::Coord coord{first, row / shape.h, row % shape.h, first % shape.w, 0}; coord.pixel < end;
       ++coord.pixel) {
    visit(coord);
    if (++coord.x < shape.w) continue;
    coord.x = 0;
    if (++coord.y == shape.h) coord.y = 0, ++coord.n;
  }
}

class Launcher {
 public:
  using Value = float;
  using Coord = training::Coord;
  static constexpr bool kConvolvesTurned = false, kSumsAsItConvolves = false, kConvolveAccumulates = false,
                        kHasDepthwiseWeightGradient = true;

  Launcher(DeviceState& state, Recording& recording) : state_(state), recording_(recording) {}

  template <bool = false, class Kernel>
  void fill_packs(training::View<float> target, bool accumulate, Kernel kernel) {
    over_pixels(target.shape, [=](Coord coord) {
      for (; coord.c < target.shape.c; coord.c += kPack) {
        const Pack pack = kernel(coord);
        if (accumulate) {
          store_pack(target.at(coord.pixel, coord.c), pack + target.pack(coord));
        } else {
          store_pack(target.at(coord.pixel, coord.c), pack);
        }
      }
    });
  }

  template <class Kernel>
  void fill_values(training::View<float> target, bool accumulate, Kernel kernel) {
    over_pixels(target.shape, [=](Coord coord) {
      for (; coord.c < target.shape.c; ++coord.c)
        training::put(target.at(coord.pixel, coord.c), kernel(coord), accumulate);
    });
  }

  template <class Kernel>
  void for_each(std::int64_t count, Kernel kernel) {
    const std::int64_t share = std::max<std::int64_t>(ceil_div(count, kTasks), 64);
    add(ceil_div(count, share), [=](std::int64_t task) {
      const Kernel own = kernel;
      for (std::int64_t i = task * share; i < std::min(count, (task + 1) * share); ++i) own(i);
    });
  }

  template <class Kernel>
  void prepare(std::int64_t count, Kernel kernel) {
    for_each(count, kernel);
  }

  // Short runs of pixels are summed in floats, and the runs in double precision. Memory is read in order.
  template <int kSums, bool = false, class Term, class Finish>
  void sum(Shape shape, training::SumOver over, Term term, Finish finish) {
    constexpr std::int64_t kRun = 64;
    const int segments = over == training::SumOver::kImage ? shape.n : 1;
    const std::int64_t pixels = shape.pixels() / segments;
    const std::int64_t share = round_up(ceil_div(pixels * segments, kTasks), kRun),
                       parts = ceil_div(pixels, share);
    const std::size_t row = round_up(shape.c, kPack), part_size = kSums * row;
    std::vector<double>& partial = state_.channel_sums;
    partial.resize(std::max(partial.size(), segments * parts * part_size));
    add(segments * parts, part_size, [=, &partial](std::int64_t task, float* running) {
      const Term own = term;
      double* const totals = partial.data() + task * part_size;
      std::fill_n(totals, part_size, 0.0);
      const std::int64_t start = task / parts * pixels, first = start + task % parts * share;
      const std::int64_t end = std::min(first + share, start + pixels);
      for (std::int64_t run = first; run < end; run += kRun) {
        std::fill_n(running, part_size, 0.f);
        walk(shape, run, std::min(run + kRun, end), [&](Coord coord) {
          for (; coord.c < shape.c; coord.c += kPack) {
            Pack sums[kSums];
            DUSKDET_UNROLLED
            for (int i = 0; i < kSums; ++i) sums[i] = load_pack(running + i * row + coord.c);
            own(coord, sums);
            DUSKDET_UNROLLED
            for (int i = 0; i < kSums; ++i) store_pack(running + i * row + coord.c, sums[i]);
          }
        });
        for (std::size_t i = 0; i < part_size; ++i) totals[i] += running[i];
      }
    });
    for_each(std::int64_t{segments} * shape.c, [=, &partial](std::int64_t index) {
      const int segment = static_cast<int>(index / shape.c), c = static_cast<int>(index % shape.c);
      double totals[kSums] = {};
      for (std::int64_t part = segment * parts; part < (segment + 1) * parts; ++part) {
        for (int i = 0; i < kSums; ++i) totals[i] += partial[part * part_size + i * row + c];
      }
      finish(segment, c, totals);
    });
  }

  training::Address scratch(training::ScratchUse use, std::size_t bytes) {
    return state_.scratch.take(use, bytes, recording_.memory);
  }

  void convolve(const Convolution& op, training::Address weights, training::Address bias,
                training::Tensor input, training::Tensor output, bool accumulate);
  void add_weight_gradient(const Convolution& op, training::Tensor input, training::Tensor gradient,
                           training::Address weight_gradients);
  void pointwise_input_gradient(training::Address weights, training::Tensor gradient,
                                training::Tensor target);

  static bool can_augment(const training::Augment& job);
  void augment(const training::Augment& job);

 private:
  Workspace& workspace_for(int output_channels);

  // The same for any number of threads, so that sums are too.
  static constexpr std::int64_t kTasks = 64;

  template <class Body>
  void add(std::int64_t tasks, std::size_t scratch_floats, Body body) {
    const auto run = state_.set == InstructionSet::kPortable ? run_baseline<Body> : run_with_avx2<Body>;
    recording_.kernels.push_back([=, &workspace = state_.wide] {
      workspace.for_each(tasks, scratch_floats,
                         [&](std::int64_t task, int, float* scratch) { run(body, task, scratch); });
    });
  }

  template <class Body>
  void add(std::int64_t tasks, Body body) {
    add(tasks, 0, [=](std::int64_t task, float*) { body(task); });
  }

  template <class Visit>
  void over_pixels(Shape shape, Visit visit) {
    const std::int64_t pixels = shape.pixels(), share = ceil_div(pixels, kTasks);
    add(ceil_div(pixels, share), [=](std::int64_t task) {
      const Visit own = visit;  // On the stack, where no store to a tensor can reach it.
      walk(shape, task * share, std::min(pixels, (task + 1) * share), own);
    });
  }

  DeviceState& state_;
  Recording& recording_;
};

}  // namespace duskdet::cpu
