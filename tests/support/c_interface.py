"""`duskdet.h` through ctypes."""

import ctypes
import os
from ctypes import POINTER, byref, c_char_p, c_float, c_int32, c_size_t, c_ssize_t, c_void_p

import numpy as np


class LoadOptions(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        *((name, c_char_p) for name in ("device", "precision", "cache_folder")),
        *((name, c_int32) for name in ("width", "height", "letterbox", "threads", "tune", "reserved")),
    )


class DetectOptions(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        *((name, c_float) for name in ("threshold", "nms")),
        *((name, c_int32) for name in ("nms_across_classes", "channel_order")),
    )


class Image(ctypes.Structure):
    _fields_ = (
        ("pixels", c_void_p),
        ("stride", c_ssize_t),
        *((name, c_int32) for name in ("width", "height", "channels", "memory")),
    )


BOX = np.dtype([("xyxy", "f4", 4), ("score", "f4"), ("class_id", "i4")])
SIGNATURES = {
    "last_error": (c_char_p,),
    "build_info": (POINTER(c_char_p * 3),),
    "detector_load": (c_int32, c_char_p, c_char_p, c_char_p, c_void_p, c_void_p),
    "detector_free": (None, c_void_p),
    "detector_class_name": (c_char_p, c_void_p, c_int32),
    **{f"detector_{name}": (c_char_p, c_void_p) for name in ("device", "precision", "next_warning")},
    **{f"detector_{name}": (c_int32, c_void_p) for name in ("class_count", "width", "height", "channels")},
    "detector_cuda_stream": (c_void_p, c_void_p),
    "detect": (c_int32, c_void_p, c_void_p, c_size_t, c_void_p, c_void_p),
    "results_count": (c_size_t, c_void_p, c_size_t),
    "results_boxes": (c_void_p, c_void_p, c_size_t),
    "results_free": (None, c_void_p),
}


class StatusError(Exception):
    """Its text begins with the status."""


def image_of(array):
    height, width, channels = array.shape
    return Image(array.ctypes.data, array.strides[0], width, height, channels)


class Library:
    """Has each function of the header, without its prefix."""

    def __init__(self, path):
        library = ctypes.CDLL(str(path))
        for name, (result, *arguments) in SIGNATURES.items():
            function = getattr(library, f"duskdet_{name}")
            function.restype, function.argtypes = result, arguments
            setattr(self, name, function)

    def check(self, status):
        if status:
            raise StatusError(f"{status}: {self.last_error().decode()}")

    def load(self, cfg, weights, names=None, **fields):
        defaults = {"struct_size": ctypes.sizeof(LoadOptions), "device": b"cpu", "letterbox": -1}
        paths = (path and os.fsencode(path) for path in (cfg, weights, names))
        detector = c_void_p()
        self.check(self.detector_load(*paths, byref(LoadOptions(**defaults | fields)), byref(detector)))
        return detector

    def boxes(self, detector, images, **fields):
        defaults = {"struct_size": ctypes.sizeof(DetectOptions), "threshold": 0.25, "nms": 0.45}
        options, results = DetectOptions(**defaults | fields), c_void_p()
        listed = (Image * len(images))(*images)
        self.check(self.detect(detector, listed, len(images), byref(options), byref(results)))
        found = [
            ctypes.string_at(self.results_boxes(results, i), self.results_count(results, i) * BOX.itemsize)
            for i in range(len(images))
        ]
        self.results_free(results)
        return [np.frombuffer(boxes, BOX) for boxes in found]
