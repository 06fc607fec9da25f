// Ops that move or pool values. Each backward kernel gathers, so that none needs an atomic addition.
#pragma once

#include <cmath>

#include "math/reorg.h"
#include "training/kernels/view.h"

namespace duskdet::training {

template <class Launcher>
void copy(Launcher& launcher, const ViewOn<Launcher> source, const ViewOn<Launcher> target, bool accumulate) {
  if (source.is_whole_packs() && target.is_whole_packs()) {
    launcher.template fill_packs<kLight>(
        target, accumulate, DUSKDET_KERNEL(Coord coord) { return source.pack(coord); });
  } else {
    launcher.fill_values(target, accumulate, DUSKDET_KERNEL(Coord coord) { return source.value(coord); });
  }
}

template <class Launcher>
void forward(Launcher& launcher, const Copy&, const Forward& node) {
  copy(launcher, node.inputs[0], node.output, false);
}

template <class Launcher>
void backward(Launcher& launcher, const Copy&, const Backward& node) {
  copy(launcher, node.gradient, node.target(), node.accumulate);
}

// For each output of a max pool, the tap that won.
inline View<std::uint16_t> argmax_of(const BoundNode& node) {
  return Tensor{node.saved, node.output.shape, round_up(node.output.shape.c, kPack)};
}

DUSKDET_PORTABLE float share_of_cell(const Window& window, int y, int x, Shape map) {
  return 1 /
         static_cast<float>(InsideTaps(window.y, y, map.h).count() * InsideTaps(window.x, x, map.w).count());
}

template <class Launcher>
void forward(Launcher& launcher, const Pool& op, const Forward& node) {
  const ViewOn<Launcher> in = node.inputs[0];
  const View<std::uint16_t> argmax = argmax_of(node);
  const Window window = op.window;
  const bool mean = op.kind == Pool::Kind::kMean;
  launcher.fill_packs(
      node.output, false, DUSKDET_KERNEL(Coord coord) {
        const InsideTaps rows(window.y, coord.y, in.shape.h), columns(window.x, coord.x, in.shape.w);
        Pack result = mean ? 0 : -INFINITY, winner{};
        for (int u = rows.first; u < rows.end; ++u) {
          for (int v = columns.first; v < columns.end; ++v) {
            const Pack cell =
                in.pack(in.pixel(coord.n, window.y.source(coord.y, u), window.x.source(coord.x, v)), coord.c);
            if (mean) {
              result = result + cell;
              continue;
            }
            winner = where_greater(cell, result, static_cast<float>(u * window.x.size + v), winner);
            result = where_greater(cell, result, cell, result);
          }
        }
        if (mean) return result * share_of_cell(window, coord.y, coord.x, in.shape);
        store_pack(argmax.at(coord.pixel, coord.c), winner);
        return result;
      });
}

template <class Launcher>
void backward(Launcher& launcher, const Pool& op, const Backward& node) {
  const ViewOn<Launcher> gradient = node.gradient;
  const View<std::uint16_t> argmax = argmax_of(node);
  const Window window = op.window;
  const Shape map = node.target().shape;
  const bool mean = op.kind == Pool::Kind::kMean;
  launcher.fill_packs(
      node.target(), node.accumulate, DUSKDET_KERNEL(Coord coord) {
        const Covering rows(window.y, coord.y, gradient.shape.h),
            columns(window.x, coord.x, gradient.shape.w);
        Pack sum{};
        for (int y = rows.first; y < rows.end; ++y) {
          for (int x = columns.first; x < columns.end; ++x) {
            const int pixel = gradient.pixel(coord.n, y, x);
            const Pack own = gradient.pack(pixel, coord.c);
            if (mean) {
              sum = sum + own * share_of_cell(window, y, x, map);
              continue;
            }
            const int tap =
                (coord.y - window.y.source(y, 0)) * window.x.size + coord.x - window.x.source(x, 0);
            sum = sum + where_equal(argmax.pack(pixel, coord.c), static_cast<float>(tap), own, 0);
          }
        }
        return sum;
      });
}

template <class Launcher>
void forward(Launcher& launcher, const GlobalMean&, const Forward& node) {
  const ViewOn<Launcher> in = node.inputs[0], out = node.output;
  launcher.template sum<1>(
      in.shape, SumOver::kImage,
      DUSKDET_KERNEL(Coord coord, Pack * sums) { sums[0] = sums[0] + in.pack(coord); },
      DUSKDET_KERNEL(int n, int c, const double* sums) {
        put(out.at(n, c), static_cast<float>(sums[0] / (in.shape.h * in.shape.w)), false);
      });
}

template <class Launcher>
void backward(Launcher& launcher, const GlobalMean&, const Backward& node) {
  const ViewOn<Launcher> gradient = node.gradient;
  const float share = 1 / static_cast<float>(node.target().shape.h * node.target().shape.w);
  launcher.fill_packs(
      node.target(), node.accumulate,
      DUSKDET_KERNEL(Coord coord) { return gradient.pack(coord.n, coord.c) * share; });
}

template <class Launcher>
void forward(Launcher& launcher, const Upsample& op, const Forward& node) {
  const ViewOn<Launcher> in = node.inputs[0];
  launcher.fill_packs(
      node.output, false, DUSKDET_KERNEL(Coord coord) {
        return in.pack(in.pixel(coord.n, coord.y / op.stride, coord.x / op.stride), coord.c) * op.scale;
      });
}

template <class Launcher>
void backward(Launcher& launcher, const Upsample& op, const Backward& node) {
  const ViewOn<Launcher> gradient = node.gradient;
  launcher.fill_packs(
      node.target(), node.accumulate, DUSKDET_KERNEL(Coord coord) {
        Pack sum{};
        for (int y = coord.y * op.stride; y < (coord.y + 1) * op.stride; ++y) {
          for (int x = coord.x * op.stride; x < (coord.x + 1) * op.stride; ++x) {
            sum = sum + gradient.pack(gradient.pixel(coord.n, y, x), coord.c);
          }
        }
        return sum * op.scale;
      });
}

template <class Launcher>
void permute(Launcher& launcher, const ViewOn<Launcher> source, const ViewOn<Launcher> target,
             bool accumulate, Shape wide, int stride, bool to_space) {
  launcher.fill_values(
      target, accumulate, DUSKDET_KERNEL(Coord coord) {
        const int index = target.planar_index(coord);
        return static_cast<float>(
            *source.at_planar(coord.n, to_space ? depth_to_space_source(index, wide, stride)
                                                : space_to_depth_source(index, wide, stride)));
      });
}

template <class Launcher>
void forward(Launcher& launcher, const Reorg& op, const Forward& node) {
  permute(launcher, node.inputs[0], node.output, false, wide_shape(op, node.inputs[0].shape), op.stride,
          op.reverse);
}

template <class Launcher>
void backward(Launcher& launcher, const Reorg& op, const Backward& node) {
  permute(launcher, node.gradient, node.target(), node.accumulate, wide_shape(op, node.inputs[0].shape),
          op.stride, !op.reverse);
}

}  // namespace duskdet::training
