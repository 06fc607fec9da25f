"""darknet.py's calls that concern the library as a whole."""

import duskdet
from duskdet import _core


def version_string() -> bytes:
    """hank-ai's. The version is duskdet's own, as bytes, which is how ctypes gives a C string."""
    return duskdet.__version__.encode()


def show_version_info() -> None:
    """hank-ai's: print the version, and the devices that can be used."""
    devices = ["CPU", *(gpu.name for gpu in _core.survey_gpus().devices)]
    print(f"duskdet {duskdet.__version__} on {', '.join(devices)}")


def set_verbose(flag: bool) -> None:
    """Accepted. duskdet writes no log, and reports through exceptions and `warnings`."""


def set_output_stream(filename: object) -> None:
    """Accepted, as `set_verbose` is."""


def init_cpu() -> None:
    """Accepted. The engine finds the processor's features by itself."""
