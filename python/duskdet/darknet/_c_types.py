"""The ctypes values that scripts pass, because Darknet's functions are those of a C library."""

import ctypes
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from duskdet._errors import ArgumentError
from duskdet._io.files import AnyPath, as_path

CPath: TypeAlias = AnyPath | ctypes.c_char_p
FLOAT_POINTER = ctypes.POINTER(ctypes.c_float)


def to_path(value: CPath, what: str) -> Path:
    return as_path((value.value or b"") if isinstance(value, ctypes.c_char_p) else value, what)


def c_array(ctype: Any, values: Sequence[Any] | NDArray[Any]) -> Any:
    """A ctypes array that holds a copy of `values`."""
    return np.ctypeslib.as_ctypes(np.array(values, ctype).ravel())


def store_int(target: Any, value: int) -> None:
    """Write to a `c_int`, given as itself, by `pointer` or by `byref`. None is a null pointer."""
    target = getattr(target, "_obj", target)
    if isinstance(target, ctypes.c_int):
        target.value = value
    elif target is not None:
        target[0] = value


def _array_behind(data: Any) -> NDArray[Any] | None:
    """NumPy's `data_as` keeps its array on the pointer. Of any other pointer, only the address is known."""
    return getattr(data, "_arr", None) if isinstance(data, ctypes._Pointer) else np.asarray(data)


def float_count(data: Any) -> int | None:
    """How many floats there are, if that can be told."""
    array = _array_behind(data)
    return None if array is None else array.nbytes // ctypes.sizeof(ctypes.c_float)


def float_array(data: Any, shape: tuple[int, ...]) -> NDArray[np.float32]:
    """A view of a pointer or an array. Where it can be told, one that is too short is refused."""
    array, needed = _array_behind(data), math.prod(shape)
    is_pointer = isinstance(data, FLOAT_POINTER) and bool(data)
    if array is None:
        fits, found = is_pointer, "another kind of pointer, or a null one"
    else:
        # A pointer to a slice may reach the rest of its array.
        owner = array.base if is_pointer and isinstance(array.base, np.ndarray) else array
        available = owner.nbytes - (array.ctypes.data - owner.ctypes.data)
        fits = array.dtype == np.float32 and (
            available >= needed * array.itemsize if is_pointer else array.size == needed
        )
        found = f"{array.size:,} of {array.dtype}"
    if not fits:
        raise ArgumentError(
            f"the data must be {'×'.join(map(str, shape))} floats (c_float), but it is {found}."
        )
    return np.ctypeslib.as_array(data, shape) if is_pointer else np.asarray(data).reshape(shape)
