"""The `duskdet` program, which is also `python -m duskdet`."""

import os
import sys

from duskdet._cli import main


def run() -> int:
    status = main()
    live = sys.modules.get("duskdet._video.live")
    if live and live.has_waiting_readers():
        # All outputs are whole, and a read from a silent camera cannot be woken.
        sys.stdout.flush()
        os._exit(status)
    return status


if __name__ == "__main__":
    sys.exit(run())
