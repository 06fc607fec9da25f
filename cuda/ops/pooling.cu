#include <algorithm>

#include "ops/map.cuh"

namespace duskdet::cuda {
namespace {

__device__ __forceinline__ Run filled(float value) {
  return {{value, value, value, value, value, value, value, value}};
}

__device__ __forceinline__ void take_larger(Run& largest, const Run& other) {
#pragma unroll
  for (int i = 0; i < kChannelRun; ++i) largest[i] = fmaxf(largest[i], other[i]);
}

struct PoolFunctor {
  Tensor input;
  Pool op;

  template <class T>
  __device__ Run run(Position at, int channel) const {
    const bool is_max = op.kind == Pool::Kind::kMax;
    Run result = filled(is_max ? -INFINITY : 0);
    int cells = 0;
#pragma unroll 1
    for (int u = 0; u < op.window.y.size; ++u) {
#pragma unroll 1
      for (int v = 0; v < op.window.x.size; ++v) {
        const Position from{at.image, op.window.y.source(at.y, u), op.window.x.source(at.x, v)};
        if (from.y < 0 || from.y >= input.shape.h || from.x < 0 || from.x >= input.shape.w) continue;
        const Run cell = run_at<T>(input, from, channel);
        ++cells;
#pragma unroll
        for (int i = 0; i < kChannelRun; ++i)
          result[i] = is_max ? fmaxf(result[i], cell[i]) : result[i] + cell[i];
      }
    }
    if (is_max) return result;
    const float share = 1.f / static_cast<float>(cells);
#pragma unroll
    for (float& sum : result.values) sum *= share;
    return result;
  }
};

// The usual pool, with its four loads in flight together. A cell outside the map is replaced by its
// neighbour.
struct MaxOfFourFunctor {
  Tensor input;
  Window window;

  template <class T>
  __device__ Run run(Position at, int channel) const {
    Run largest = filled(-INFINITY);
#pragma unroll
    for (int tap = 0; tap < 4; ++tap) {
      const int y = min(window.y.source(at.y, tap / 2), input.shape.h - 1);
      const int x = min(window.x.source(at.x, tap % 2), input.shape.w - 1);
      take_larger(largest, run_at<T>(input, {at.image, y, x}, channel));
    }
    return largest;
  }
};

struct ChannelMaxFunctor {
  Tensor input;
  int channels;

  template <class T>
  __device__ T value(Position at, int channel) const {
    const T* pixel = input.pixel<T>(at.image, at.y, at.x);
    float largest = -INFINITY;
#pragma unroll 1
    for (int source = channel; source < input.shape.c; source += channels)
      largest = fmaxf(largest, pixel[source]);
    return largest;
  }
};

// A block takes two runs of one image: a memory sector of each pixel.
template <class T>
__global__ __launch_bounds__(kMapThreads) void global_mean(Tensor input, Tensor output) {
  constexpr int kWarps = kMapThreads / 32;
  __shared__ Run partial[kWarps][2];
  release_successors();
  const int image = blockIdx.y, channel = (blockIdx.x * 2 + threadIdx.x % 2) * kChannelRun;
  const int plane = input.shape.h * input.shape.w;
  wait_for_predecessors();
  Run sum{};
#pragma unroll 4
  for (int pixel = threadIdx.x / 2; pixel < plane && channel < input.shape.c; pixel += kMapThreads / 2) {
    const Run run = load_run(input.pixel<T>(image * plane + pixel) + channel);
#pragma unroll
    for (int i = 0; i < kChannelRun; ++i) sum[i] += run[i];
  }
#pragma unroll
  for (float& value : sum.values) {
    for (int distance = 2; distance < 32; distance *= 2) value += __shfl_xor_sync(~0u, value, distance);
  }
  if (threadIdx.x % 32 < 2) partial[threadIdx.x / 32][threadIdx.x % 2] = sum;
  __syncthreads();
  const int own = blockIdx.x * 2 * kChannelRun + threadIdx.x;
  if (threadIdx.x >= 2 * kChannelRun || own >= input.shape.c) return;
  float total = 0;
  for (const auto& warp : partial) total += warp[threadIdx.x / kChannelRun][threadIdx.x % kChannelRun];
  output.pixel<T>(image)[own] = total / static_cast<float>(plane);
}

constexpr int kSppThreads = 512;

struct Spp {
  Tensor input, outputs[kMaxSppLevels];
  Window windows[kMaxSppLevels];
  Divisor width;
  int levels;
};

template <class T>
__device__ __forceinline__ std::uint32_t larger(std::uint32_t a, std::uint32_t b) {
  if constexpr (std::is_same_v<T, float>) {
    return __float_as_uint(fmaxf(__uint_as_float(a), __uint_as_float(b)));
  } else if constexpr (std::is_same_v<T, Byte>) {
    return __vmaxu4(a, b);
  } else {
    using Pair = std::conditional_t<std::is_same_v<T, Half>, __half2, __nv_bfloat162>;
    const Pair result = __hmax2(reinterpret_cast<const Pair&>(a), reinterpret_cast<const Pair&>(b));
    return reinterpret_cast<const std::uint32_t&>(result);
  }
}

// The maximum under a window, along a line of `length` cells that lie `step` apart.
template <class T>
__device__ __forceinline__ uint4 largest_along(const uint4* line, int step, int length, const Axis& axis,
                                               int at) {
  const int first = max(axis.source(at, 0), 0), end = min(axis.source(at, axis.size), length);
  uint4 result = line[first * step];
  for (int i = first + 1; i < end; ++i) {
    const uint4 cell = line[i * step];
    result = {larger<T>(result.x, cell.x), larger<T>(result.y, cell.y), larger<T>(result.z, cell.z),
              larger<T>(result.w, cell.w)};
  }
  return result;
}

// A block holds 16 bytes of every pixel of one image.
template <class T>
__global__ __launch_bounds__(kSppThreads) void max_pool_spp(const __grid_constant__ Spp p) {
  extern __shared__ uint4 map[];
  release_successors();
  const Shape& shape = p.input.shape;
  const int plane = shape.h * shape.w, first_pixel = blockIdx.y * plane,
            channel = blockIdx.x * (16 / sizeof(T));
  uint4* const by_rows = map + plane;
  wait_for_predecessors();
  for (int i = threadIdx.x; i < plane; i += blockDim.x) {
    map[i] = *reinterpret_cast<const uint4*>(p.input.pixel<T>(first_pixel + i) + channel);
  }
  for (int level = blockIdx.z; level < p.levels; level += gridDim.z) {
    __syncthreads();
    for (int i = threadIdx.x; i < plane; i += blockDim.x) {
      const int x = p.width.divide(i).remainder;
      by_rows[i] = largest_along<T>(map + i - x, 1, shape.w, p.windows[level].x, x);
    }
    __syncthreads();
    for (int i = threadIdx.x; i < plane; i += blockDim.x) {
      const auto [y, x] = p.width.divide(i);
      *reinterpret_cast<uint4*>(p.outputs[level].pixel<T>(first_pixel + i) + channel) =
          largest_along<T>(by_rows + x, shape.w, shape.h, p.windows[level].y, y);
    }
  }
}

constexpr int kSppBytesPerPixel = 2 * sizeof(uint4);

}  // namespace

Launch launch_of(const Pool& op, const Operands& operands) {
  const auto is_pair = [](const Axis& axis) {
    return axis.size == 2 && axis.dilation == 1 && axis.pad_before == 0 && axis.pad_after < 2;
  };
  if (op.kind == Pool::Kind::kMax && is_pair(op.window.y) && is_pair(op.window.x)) {
    return select_runs(operands, MaxOfFourFunctor{operands.inputs[0], op.window});
  }
  return select_runs(operands, PoolFunctor{operands.inputs[0], op});
}

Launch launch_of(const ChannelMax& op, const Operands& operands) {
  return map_values(operands, ChannelMaxFunctor{operands.inputs[0], op.channels});
}

Launch launch_of(const GlobalMean&, const Operands& operands) {
  const Shape shape = operands.output.shape;
  const Grid grid{.blocks = dim3(ceil_div(shape.c, 2 * kChannelRun), shape.n),
                  .threads = kMapThreads,
                  .starts_early = true};
  return with_element_type(operands.output.type, [&]<class T>(T) {
    return Launch(global_mean<T>, grid, operands.inputs[0], operands.output);
  });
}

bool suits_spp(const Pool& op, Shape input, Shape output, const DeviceProperties& device) {
  const auto slides = [](const Axis& axis) {
    return axis.stride == 1 && axis.dilation == 1 && axis.size > 2;
  };
  return op.kind == Pool::Kind::kMax && slides(op.window.y) && slides(op.window.x) && input == output &&
         input.h * input.w <= device.shared_bytes / kSppBytesPerPixel;
}

Launch pool_spp(const Tensor& input, std::span<const Window> windows, std::span<const Tensor> outputs) {
  const Shape shape = input.shape;
  Spp spp{.input = input, .width = Divisor(shape.w), .levels = static_cast<int>(windows.size())};
  std::ranges::copy(windows, spp.windows);
  std::ranges::copy(outputs, spp.outputs);
  // With few images, the levels run side by side.
  const int slices = ceil_div(shape.c * bytes_of(input.type), 16);
  const Grid grid{.blocks = dim3(slices, shape.n, shape.n < 4 ? spp.levels : 1),
                  .threads = static_cast<unsigned>(std::min(round_up(shape.h * shape.w, 32), kSppThreads)),
                  .shared_bytes = shape.h * shape.w * kSppBytesPerPixel,
                  .starts_early = true};
  return with_stored_type(input.type, [&]<class T>(T) { return Launch(max_pool_spp<T>, grid, spp); });
}

}  // namespace duskdet::cuda
