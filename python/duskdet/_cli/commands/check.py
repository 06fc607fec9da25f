"""Report every fault of a training set-up at once, without training.

It reads the cfg, the weights, both lists, every label file and every image. A sound set-up gets its class
balance, its box sizes and the fit of its anchors. The exit status is 1 if training would refuse to start.

Examples:
  duskdet check obj.data yolov4-tiny.cfg
  duskdet check obj.data yolov4-tiny.cfg yolov4-tiny.conv.29
"""

import argparse
import warnings

from duskdet._cli import FAILURE
from duskdet._cli.data_flags import add_setup_arguments
from duskdet._cli.parser import Parser
from duskdet._cli.progress import image_counter
from duskdet._data.faults import Faults
from duskdet._errors import DuskdetWarning
from duskdet._io.datafile import DataFile
from duskdet._io.ranks import Ranks
from duskdet._io.terminal import as_one_message, one_line, printable
from duskdet._io.wording import plural
from duskdet._training.options import Options
from duskdet._training.setup import check_setup
from duskdet._warnings import WarningFilter, warn


def configure(parser: Parser) -> None:
    add_setup_arguments(parser)


def run(args: argparse.Namespace) -> int:
    faults, ranks = Faults(), Ranks()
    with warnings.catch_warnings(record=True) as caught, image_counter(ranks) as count:
        warnings.simplefilter("always", DuskdetWarning)
        data = faults.attempt(DataFile, args.data)
        has_valid = data is not None and "valid" in data
        if data and not has_valid:
            warn(f"{data.path} has no `valid` list, so the mAP cannot be measured.")
        options = Options(
            args.data, args.cfg, args.weights, args.clear, has_valid, exif=args.exif, cache_gb=0
        )
        setup = check_setup(options, faults, ranks, count)
    shown = WarningFilter()
    issued = [str(warning.message) for warning in caught if shown.admits(warning.message)]
    found = {
        "warning": [*issued, *shown.totals(), *faults.warnings],
        "error": faults.errors,
    }

    parts = (
        [
            f"{setup.statistics.summary()}.\nTraining would be {one_line(str(setup.start))}",
            setup.statistics.tables(),
        ]
        if setup
        else []
    )
    parts += (
        f"{level}: {as_one_message(message)}" for level, messages in found.items() for message in messages
    )
    counts = " and ".join(plural(len(of), level) for level, of in reversed(found.items()))
    parts.append(f"{counts}: {'ready to train' if setup else 'not ready to train'}.")
    print(printable("\n\n".join(parts)))
    return 0 if setup else FAILURE
