"""The functions of Darknet's `darknet.py`, AlexeyAB's, hank-ai's and pjreddie's, on duskdet's engine.

>>> from duskdet import darknet  # In place of `import darknet`.
>>> network, names, colors = darknet.load_network("yolov4-tiny.cfg", "coco.data", "yolov4-tiny.weights")
>>> darknet.detect_image(network, names, darknet.load_image("dog.jpg", 0, 0))
[('bicycle', '60.61', (324.2, 291.4, 506.5, 380.3)), ...]

Paths may be str, bytes or Path. Memory is freed when the last reference goes, so the `free_` functions may be
called twice or never.
"""

import types as _types
import typing as _typing
from ctypes import POINTER, byref, c_char_p, c_float, c_int, c_void_p, cast, pointer

from duskdet import _core
from duskdet.darknet import _perform_detect
from duskdet.darknet._c_types import c_array
from duskdet.darknet._candidates import (
    BOX,
    DETECTION,
    DETNUMPAIR,
    do_nms_obj,
    do_nms_sort,
    free_batch_detections,
    free_detections,
    free_ptrs,
)
from duskdet.darknet._detection import classify, detect, detect_image
from duskdet.darknet._image import (
    IMAGE,
    array_to_image,
    copy_image_from_bytes,
    free_image,
    letterbox_image,
    load_image,
    make_image,
    rgbgr_image,
)
from duskdet.darknet._library import (
    init_cpu,
    set_output_stream,
    set_verbose,
    show_version_info,
    version_string,
)
from duskdet.darknet._network import (
    METADATA,
    add_skipped_class,
    clear_skipped_classes,
    del_skipped_class,
    free_network_ptr,
    load_meta,
    load_net,
    load_net_custom,
    load_network,
    network_dimensions,
    network_height,
    network_width,
    reset_rnn,
    set_gpu,
)
from duskdet.darknet._perform_detect import performDetect
from duskdet.darknet._prediction import (
    get_network_boxes,
    network_predict,
    network_predict_batch,
    predict_image,
    predict_image_letterbox,
)
from duskdet.darknet._results import (
    bbox2points,
    class_colors,
    decode_detection,
    draw_boxes,
    non_max_suppression_fast,
    print_detections,
    remove_negatives,
    remove_negatives_faster,
)

predict = network_predict
set_gpu_index = set_gpu
set_trace = set_verbose
version_short = version_string

# The functions for which scripts reach past darknet.py, by the names that libdarknet gives them.
lib = _types.SimpleNamespace(
    network_width=network_width,
    network_height=network_height,
    get_metadata=load_meta,
    load_network=load_net,
    load_network_custom=load_net_custom,
    free_network_ptr=free_network_ptr,
    cuda_set_device=set_gpu,
)


def __getattr__(name: str) -> _typing.Any:
    if name == "hasGPU":
        return bool(_core.survey_gpus().devices)
    if name in ("netMain", "metaMain", "altNames"):
        return getattr(_perform_detect.main, name, None)
    raise AttributeError(f"module 'duskdet.darknet' has no attribute {name!r}")


__all__ = [
    "BOX",
    "DETECTION",
    "DETNUMPAIR",
    "IMAGE",
    "METADATA",
    "POINTER",
    "add_skipped_class",
    "array_to_image",
    "bbox2points",
    "byref",
    "c_array",
    "c_char_p",
    "c_float",
    "c_int",
    "c_void_p",
    "cast",
    "class_colors",
    "classify",
    "clear_skipped_classes",
    "copy_image_from_bytes",
    "decode_detection",
    "del_skipped_class",
    "detect",
    "detect_image",
    "do_nms_obj",
    "do_nms_sort",
    "draw_boxes",
    "free_batch_detections",
    "free_detections",
    "free_image",
    "free_network_ptr",
    "free_ptrs",
    "get_network_boxes",
    "init_cpu",
    "letterbox_image",
    "lib",
    "load_image",
    "load_meta",
    "load_net",
    "load_net_custom",
    "load_network",
    "make_image",
    "network_dimensions",
    "network_height",
    "network_predict",
    "network_predict_batch",
    "network_width",
    "non_max_suppression_fast",
    "performDetect",
    "pointer",
    "predict",
    "predict_image",
    "predict_image_letterbox",
    "print_detections",
    "remove_negatives",
    "remove_negatives_faster",
    "reset_rnn",
    "rgbgr_image",
    "set_gpu",
    "set_gpu_index",
    "set_output_stream",
    "set_trace",
    "set_verbose",
    "show_version_info",
    "version_short",
    "version_string",
]
