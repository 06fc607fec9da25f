"""Checks of the thresholds and sizes that a caller passes."""

import numbers

from duskdet._errors import ArgumentError


def check_fraction(value: float, name: str) -> None:
    # Plain floats come first, as the test against an abstract class is slow.
    is_number = type(value) is float or isinstance(value, numbers.Real)
    if not (is_number and 0 <= value <= 1):
        hint = f" For {value}%, pass {value / 100:g}." if is_number and 1 < value <= 100 else ""
        raise ArgumentError(f"{name} must be a number from 0 to 1, not {value!r}.{hint}")


def as_size(size: object, name: str) -> tuple[int, int]:
    """(width, height) from a pair, or from one number for a square."""
    sides = tuple(size) if isinstance(size, tuple | list) else (size, size)
    if len(sides) != 2 or not all(
        isinstance(side, numbers.Integral) and 0 < int(side) < 2**31 for side in sides
    ):
        raise ArgumentError(f"{name} must be (width, height) or one number, in whole pixels, not {size!r}.")
    return int(sides[0]), int(sides[1])
