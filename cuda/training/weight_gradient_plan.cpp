// The tiles of a weight gradient, and how its pixels are split among the blocks of a given card.
#include <algorithm>
#include <limits>

#include "training/weight_gradient.h"

namespace duskdet::cuda {
namespace {

constexpr int kStepPixels = WeightGradientGemm::kStepPixels;

int shared_bytes_of(const WeightGradientGemm& product, const DeviceProperties& device) {
  const int stages = device.capability < kAmpere ? 2 : WeightGradientGemm::kMaxStages;
  const int row = WeightGradientGemm::stage_row_values(product.tile_filters, product.tile_columns);
  return stages * kStepPixels * row * 2;
}

// Registers are the limit on an A100 or H100, and shared memory on other cards.
int resident_blocks(const WeightGradientGemm& product, const DeviceProperties& device) {
  if (product.input.type == ElementType::kFp32) return 4;
  const int block_bytes = product.shared_bytes + device.shared_bytes_kept_per_block();
  return std::clamp(device.shared_bytes_per_multiprocessor() / block_bytes, 1,
                    product.tile_filters == 32 ? 4 : 2);
}

// More splits fill the card better, but each has to start up, and its sums have to be written and read.
void choose_splits(WeightGradientGemm& product, const DeviceProperties& device) {
  constexpr int kMaxSplits = 1024;
  constexpr double kStartUpSteps = 8, kStepsToAddATile = 0.05;
  const auto steps = static_cast<int>(ceil_div<std::int64_t>(product.gradient.shape.pixels(), kStepPixels));
  const std::int64_t tiles = std::int64_t{product.tiles()} * product.bundles;
  const std::int64_t places = device.multiprocessors * resident_blocks(product, device);
  double least = std::numeric_limits<double>::max();
  for (int splits = 1; splits <= std::min(steps, kMaxSplits); ++splits) {
    const double cost = ceil_div(tiles * splits, places) * (ceil_div(steps, splits) + kStartUpSteps) +
                        kStepsToAddATile * tiles * splits;
    if (cost < least) least = cost, product.steps_per_split = ceil_div(steps, splits);
  }
  product.splits = ceil_div(steps, product.steps_per_split);
}

}  // namespace

WeightGradientGemm plan_weight_gradient(Tensor input, Tensor gradient, Window window, int groups,
                                        const DeviceProperties& device) {
  WeightGradientGemm product{input, gradient, window, groups};
  const int filters = gradient.shape.c / groups, channels = input.shape.c / groups;
  int& merged = product.groups_per_bundle;
  while (merged < groups && (merged * filters % kChannelRun != 0 || merged * channels % kChannelRun != 0))
    ++merged;
  product.bundles = ceil_div(groups, merged);
  product.filters = round_up(merged * filters, kChannelRun);
  product.channels = round_up(merged * channels, kChannelRun);
  if (input.type == ElementType::kFp32) {
    product.tile_filters = product.tile_columns = WeightGradientGemm::kPlainTile;
  } else {
    product.tile_filters = product.filters <= 32 ? 32 : product.filters <= 64 ? 64 : 128;
    product.tile_columns = product.tile_filters == 64 ? 192 : 128;
    product.shared_bytes = shared_bytes_of(product, device);
  }
  choose_splits(product, device);
  return product;
}

}  // namespace duskdet::cuda
