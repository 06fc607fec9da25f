// Boxes as arrays, and the engine's decoding and NMS for callers that hold tensors or candidates themselves.
#include "bindings/boxes.h"

#include <algorithm>

#include "core/errors.h"
#include "engine/head_tensors.h"
#include "math/resize.h"
#include "runtime/nms.h"

namespace duskdet::bindings {
namespace {

using namespace py::literals;

// A Detection, flattened for NumPy.
struct Row {
  float x, y, w, h, score, objectness;
  std::int32_t class_id, slot;
};

// NumPy would need a dozen calls for this, and they would show beside a small network on a GPU.
FloatArray edges(const py::array_t<Row>& rows, float width, float height, bool clip) {
  const auto in = rows.unchecked<1>();
  FloatArray array(std::vector<py::ssize_t>{in.size(), 4});
  float* out = array.mutable_data();
  for (py::ssize_t i = 0; i < in.size(); ++i) {
    const auto [left, top, right, bottom] =
        corners_of({in(i).x, in(i).y, in(i).w, in(i).h}, width, height, clip);
    for (const float edge : {left, top, right, bottom}) *out++ = edge;
  }
  return array;
}

std::vector<int> suppress(const FloatArray& xyxy, const FloatArray& scores, float threshold,
                          const darknet::Model* model) {
  if (xyxy.size() != 4 * scores.size()) throw ArgumentError("each score needs the four edges of a box.");
  std::vector<Box> boxes;
  for (auto rest = values_of(xyxy); !rest.empty(); rest = rest.subspan(4))
    boxes.push_back(box_with({rest[0], rest[1], rest[2], rest[3]}));
  const WithoutGil released;
  return kept_indices(boxes, values_of(scores), model ? model->nms : NmsRule{}, threshold);
}

FloatArray undo_letterbox(const FloatArray& boxes, std::pair<int, int> image, std::pair<int, int> network) {
  if (boxes.size() % 4 != 0 || std::min({image.first, image.second, network.first, network.second}) < 1)
    throw ArgumentError("undoing a letterbox needs rows of centre and size, and positive sizes.");
  const Size outer{network.first, network.second},
      fitted = fit_image({image.first, image.second}, outer, true).size;
  FloatArray array(std::vector<py::ssize_t>{boxes.size() / 4, 4});
  float* out = array.mutable_data();
  for (auto rest = values_of(boxes); !rest.empty(); rest = rest.subspan(4)) {
    const auto [x, y, w, h] = box_in_image({rest[0], rest[1], rest[2], rest[3]}, fitted, outer);
    for (const float value : {x, y, w, h}) *out++ = value;
  }
  return array;
}

FloatArray decode_head(const Head& head, const FloatArray& x, int width, int height, float threshold) {
  const Shape shape = shape_of_nchw(x);
  FloatArray rows(std::vector<py::ssize_t>{shape.n, count_slots(head, shape), 5 + head.layout.classes});
  const WithoutGil released;
  decode_every_slot(head, values_of(x), shape, {width, height}, threshold, mutable_values_of(rows));
  return rows;
}

FloatArray head_output(const Head& head, const FloatArray& x) {
  const Shape shape = shape_of_nchw(x);
  FloatArray output(std::vector<py::ssize_t>{shape.n, shape.c, shape.h, shape.w});
  const WithoutGil released;
  activate_head(head, values_of(x), shape, mutable_values_of(output));
  return output;
}

}  // namespace

py::list rows_of(const std::vector<Detections>& found) {
  py::list arrays;
  for (const Detections& detections : found) {
    py::array_t<Row> rows(std::ssize(detections));
    std::ranges::transform(detections, rows.mutable_data(), [](const Detection& d) {
      return Row{d.box.x, d.box.y, d.box.w, d.box.h, d.score, d.objectness, d.class_id, d.slot};
    });
    arrays.append(rows);
  }
  return arrays;
}

void bind_boxes(py::module_& module) {
  PYBIND11_NUMPY_DTYPE(Row, x, y, w, h, score, objectness, class_id, slot);
  module.def("edges", edges, "rows"_a, "width"_a, "height"_a, "clip"_a);
  module.def("non_max_suppression", suppress, "xyxy"_a, "scores"_a, "threshold"_a, "model"_a = py::none());
  module.def("undo_letterbox", undo_letterbox, "boxes"_a, "image_size"_a, "network_size"_a);
  module.def("decode_head", decode_head, "head"_a, "x"_a, "width"_a, "height"_a, "threshold"_a);
  module.def("activate_head", head_output, "head"_a, "x"_a);
}

}  // namespace duskdet::bindings
