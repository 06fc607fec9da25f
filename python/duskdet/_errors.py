"""Every exception and warning that duskdet raises. The extension raises these classes too."""


class Error(Exception):
    """The base of every exception that duskdet raises."""


class ArgumentError(Error, ValueError):
    """An argument has a wrong type, shape or value."""


class OverwriteError(ArgumentError):
    """An output would replace an input, or another file that is not its own."""


class FileError(Error):
    """A file cannot be found, read or written."""


class CfgError(Error):
    """A cfg file is malformed or asks for something unsupported."""


class WeightsError(Error):
    """A weights file is damaged or does not fit its cfg."""


class ImageError(Error):
    """An image or video cannot be decoded."""


class DataError(Error):
    """A .data, names, list or label file is wrong."""


class LimitError(Error):
    """A job is beyond one of duskdet's stated limits, or beyond the machine's memory."""


class DeviceError(Error):
    """A device is absent, unsupported or has failed."""


class NumericError(Error):
    """A computation left the range of its precision."""


class DuskdetWarning(UserWarning):
    """Something was odd, and duskdet went on with its best reading."""

    _topic = ""
