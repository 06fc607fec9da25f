// Plans a 3x3 weight gradient in fp16 for a card that the arguments describe, and prints its blocks.
#include <cstdio>
#include <cstdlib>

#include "training/weight_gradient.h"

using namespace duskdet;

int main(int, char** arguments) {
  const cuda::DeviceProperties card{.capability = std::atoi(arguments[1]),
                                    .multiprocessors = std::atoi(arguments[2]),
                                    .shared_bytes = 1024 * std::atoi(arguments[3])};
  const cuda::Tensor map{{}, {16, 128, 52, 52}, 128, ElementType::kFp16};
  const Axis axis{3, 1, 1, 1, 1};
  const cuda::WeightGradientGemm product = cuda::plan_weight_gradient(map, map, {axis, axis}, 1, card);
  std::printf("%d\n", product.tiles() * product.splits);
}
