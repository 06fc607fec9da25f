"""The one way in which duskdet tells its user that something was odd."""

import collections
import inspect
import warnings

from duskdet._errors import DuskdetWarning

_MAX_SHOWN_PER_TOPIC = 3


def warn(message: str, *, topic: str = "") -> None:
    """Issue a `DuskdetWarning`, attributed to the first caller outside this package.

    `topic`, such as "damaged JPEGs", is for a fault that every file of a large set may have.
    """
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "duskdet":
        frame, level = frame.f_back, level + 1
    warning = DuskdetWarning(message)
    warning._topic = topic
    warnings.warn(warning, stacklevel=level)


class WarningFilter:
    """Lets each warning through once, and only the first few on each topic."""

    def __init__(self) -> None:
        self._seen: set[str] = set()
        self._counts = collections.Counter[str]()

    def admits(self, warning: Warning | str) -> bool:
        if str(warning) in self._seen:
            return False
        self._seen.add(str(warning))
        topic = warning._topic if isinstance(warning, DuskdetWarning) else ""
        self._counts[topic] += 1
        return not topic or self._counts[topic] <= _MAX_SHOWN_PER_TOPIC

    def totals(self) -> list[str]:
        """A sentence for each topic on which warnings were held back."""
        return [
            f"there are {count:,} {topic}; only the first {_MAX_SHOWN_PER_TOPIC} were named."
            for topic, count in self._counts.items()
            if topic and count > _MAX_SHOWN_PER_TOPIC
        ]
