"""OpenCV is imported on first use: it is slow to load, and some of its builds need system libraries."""

from types import ModuleType

from duskdet._errors import Error


def opencv() -> ModuleType:
    try:
        import cv2
    except ImportError as fault:
        raise Error(
            f"OpenCV cannot be imported ({fault}). Install the build that needs no system libraries: "
            "pip install --force-reinstall --no-deps opencv-python-headless"
        ) from None
    return cv2
