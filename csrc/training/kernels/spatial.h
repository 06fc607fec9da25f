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
        target, accumulate, DUSKDET_KERNEL(Place place) { return source.pack(place); });
  } else {
    launcher.fill_values(target, accumulate, DUSKDET_KERNEL(Place place) { return source.value(place); });
  }
}

template <class Launcher>
void forward(Launcher& launcher, const Copy&, const Forward& at) {
  copy(launcher, at.inputs[0], at.output, false);
}

template <class Launcher>
void backward(Launcher& launcher, const Copy&, const Backward& at) {
  copy(launcher, at.delta, at.target(), at.accumulate);
}

// For each output of a max pool, the tap that won.
inline View<std::uint16_t> winners_of(const Site& at) {
  return Tensor{at.memo, at.output.shape, round_up(at.output.shape.c, kPack)};
}

DUSKDET_PORTABLE float share_of_cell(const Window& window, int y, int x, Shape map) {
  return 1 /
         static_cast<float>(InsideTaps(window.y, y, map.h).count() * InsideTaps(window.x, x, map.w).count());
}

template <class Launcher>
void forward(Launcher& launcher, const Pool& op, const Forward& at) {
  const ViewOn<Launcher> in = at.inputs[0];
  const View<std::uint16_t> winners = winners_of(at);
  const Window window = op.window;
  const bool mean = op.kind == Pool::Kind::kMean;
  launcher.fill_packs(
      at.output, false, DUSKDET_KERNEL(Place place) {
        const InsideTaps rows(window.y, place.y, in.shape.h), columns(window.x, place.x, in.shape.w);
        Pack result = mean ? 0 : -INFINITY, winner{};
        for (int u = rows.first; u < rows.end; ++u) {
          for (int v = columns.first; v < columns.end; ++v) {
            const Pack cell =
                in.pack(in.pixel(place.n, window.y.source(place.y, u), window.x.source(place.x, v)), place.c);
            if (mean) {
              result = result + cell;
              continue;
            }
            winner = where_greater(cell, result, static_cast<float>(u * window.x.size + v), winner);
            result = where_greater(cell, result, cell, result);
          }
        }
        if (mean) return result * share_of_cell(window, place.y, place.x, in.shape);
        store_pack(winners.at(place.pixel, place.c), winner);
        return result;
      });
}

template <class Launcher>
void backward(Launcher& launcher, const Pool& op, const Backward& at) {
  const ViewOn<Launcher> delta = at.delta;
  const View<std::uint16_t> winners = winners_of(at);
  const Window window = op.window;
  const Shape map = at.target().shape;
  const bool mean = op.kind == Pool::Kind::kMean;
  launcher.fill_packs(
      at.target(), at.accumulate, DUSKDET_KERNEL(Place place) {
        const Covering rows(window.y, place.y, delta.shape.h), columns(window.x, place.x, delta.shape.w);
        Pack sum{};
        for (int y = rows.first; y < rows.end; ++y) {
          for (int x = columns.first; x < columns.end; ++x) {
            const int pixel = delta.pixel(place.n, y, x);
            const Pack own = delta.pack(pixel, place.c);
            if (mean) {
              sum = sum + own * share_of_cell(window, y, x, map);
              continue;
            }
            const int tap =
                (place.y - window.y.source(y, 0)) * window.x.size + place.x - window.x.source(x, 0);
            sum = sum + where_equal(winners.pack(pixel, place.c), static_cast<float>(tap), own, 0);
          }
        }
        return sum;
      });
}

template <class Launcher>
void forward(Launcher& launcher, const GlobalMean&, const Forward& at) {
  const ViewOn<Launcher> in = at.inputs[0], out = at.output;
  launcher.template sum<1>(
      in.shape, SumOver::kImage,
      DUSKDET_KERNEL(Place place, Pack * sums) { sums[0] = sums[0] + in.pack(place); },
      DUSKDET_KERNEL(int n, int c, const double* sums) {
        put(out.at(n, c), static_cast<float>(sums[0] / (in.shape.h * in.shape.w)), false);
      });
}

template <class Launcher>
void backward(Launcher& launcher, const GlobalMean&, const Backward& at) {
  const ViewOn<Launcher> delta = at.delta;
  const float share = 1 / static_cast<float>(at.target().shape.h * at.target().shape.w);
  launcher.fill_packs(
      at.target(), at.accumulate,
      DUSKDET_KERNEL(Place place) { return delta.pack(place.n, place.c) * share; });
}

template <class Launcher>
void forward(Launcher& launcher, const Upsample& op, const Forward& at) {
  const ViewOn<Launcher> in = at.inputs[0];
  launcher.fill_packs(
      at.output, false, DUSKDET_KERNEL(Place place) {
        return in.pack(in.pixel(place.n, place.y / op.stride, place.x / op.stride), place.c) * op.scale;
      });
}

template <class Launcher>
void backward(Launcher& launcher, const Upsample& op, const Backward& at) {
  const ViewOn<Launcher> delta = at.delta;
  launcher.fill_packs(
      at.target(), at.accumulate, DUSKDET_KERNEL(Place place) {
        Pack sum{};
        for (int y = place.y * op.stride; y < (place.y + 1) * op.stride; ++y) {
          for (int x = place.x * op.stride; x < (place.x + 1) * op.stride; ++x) {
            sum = sum + delta.pack(delta.pixel(place.n, y, x), place.c);
          }
        }
        return sum * op.scale;
      });
}

template <class Launcher>
void permute(Launcher& launcher, const ViewOn<Launcher> source, const ViewOn<Launcher> target,
             bool accumulate, Shape wide, int stride, bool to_space) {
  launcher.fill_values(
      target, accumulate, DUSKDET_KERNEL(Place place) {
        const int index = target.planar_index(place);
        return static_cast<float>(
            *source.at_planar(place.n, to_space ? depth_to_space_source(index, wide, stride)
                                                : space_to_depth_source(index, wide, stride)));
      });
}

template <class Launcher>
void forward(Launcher& launcher, const Reorg& op, const Forward& at) {
  permute(launcher, at.inputs[0], at.output, false, wide_shape(op, at.inputs[0].shape), op.stride,
          op.reverse);
}

template <class Launcher>
void backward(Launcher& launcher, const Reorg& op, const Backward& at) {
  permute(launcher, at.delta, at.target(), at.accumulate, wide_shape(op, at.inputs[0].shape), op.stride,
          !op.reverse);
}

}  // namespace duskdet::training
