"""Loading the model of a command that scores it."""

import argparse

from duskdet._inference.engine import LoadedModel
from duskdet._io.ranks import Ranks


def load_on_device(args: argparse.Namespace, ranks: Ranks) -> LoadedModel:
    """By the flags of `add_device_flags`. Without --threads, a rank takes its share of them."""
    threads = args.threads or ranks.threads
    return LoadedModel(
        args.cfg, args.weights, args.device, args.precision, threads, calibration=args.calibration
    )
