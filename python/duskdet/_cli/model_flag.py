"""`--model`, which takes the place of a command's CFG and WEIGHTS."""

import argparse

from duskdet._cli.parser import Parser, UsageError
from duskdet._models.lookup import find_model


def add_model_flag(parser: Parser) -> None:
    parser.add_argument(
        "--model",
        metavar="FOLDER|NAME",
        help="instead of CFG and WEIGHTS; `duskdet download` lists the names",
    )


def apply_model_flag(args: argparse.Namespace) -> None:
    """If `--model` was given, fill in `args.cfg`, `args.weights` and, unless it is set, `args.names`."""
    if args.model is None:
        return
    if args.cfg is not None:
        raise UsageError(f"--model and {args.cfg} both name a model. Leave one of them out.")
    args.cfg, args.weights, names = find_model(args.model, progress=True)
    args.names = args.names or names
