"""The `duskdet` command.

Each command is a module of `commands`, imported only when it runs. Its docstring is its help: a
description, then a paragraph that starts with "Examples:". It defines `configure(parser: Parser) -> None` and
`run(args: argparse.Namespace) -> int`, which returns the exit status. A `duskdet.Error` becomes one message.
"""

import contextlib
import difflib
import importlib
import os
import sys
import warnings
from collections.abc import Iterator, Sequence

from duskdet._cli.parser import Parser, UsageError, is_flag, loose_spelling
from duskdet._errors import DuskdetWarning, Error, OverwriteError
from duskdet._io.misplaced_addresses import shown_text
from duskdet._io.terminal import report
from duskdet._warnings import WarningFilter

# The words that start a command: its module, and a summary for the overview.
COMMANDS: dict[str, tuple[str, str]] = {
    "detect": ("detect", "find objects in images, folders, lists, videos or a camera"),
    "fit": ("fit", "train a detector on your own labelled images, in one command"),
    "detector test": ("detector_test", "Darknet's command for one image, or for paths on standard input"),
    "detector demo": ("detector_demo", "Darknet's command for a video or a camera"),
    "detector train": ("detector_train", "train a model, or resume a run"),
    "detector map": ("detector_map", "score a model: Darknet's mAP, COCO's figures or FDDB's ROC"),
    "detector valid": ("detector_valid", "write the detections on a list for COCO's or VOC's tools"),
    "detector calc_anchors": ("calc_anchors", "fit anchors to the boxes of a training list"),
    "download": ("download", "fetch a published model or backbone by its name"),
    "init": ("init", "make a training folder from labelled images, as a tool exports them"),
    "check": ("check", "report every fault of a training set-up, without training"),
    "partial": ("partial", "save the first layers of a model as a backbone"),
    "quantize": ("quantize", "calibrate a model for int8, and report what that costs and gains"),
    "export": ("export", "write a model as an ONNX file"),
    "info": ("info", "show the build and the devices, or the layers of a cfg"),
}

# Darknet's commands that people still type, and what to do instead.
_UNSUPPORTED = {
    "detector recall": "`duskdet detector map` reports recall.",
    "detector draw": "duskdet does not alter images to suit a network.",
    **dict.fromkeys(("classifier", "classify"), "In Python, duskdet.Network runs a classifier."),
    **dict.fromkeys(("yolo", "coco"), "`duskdet detect` runs YOLOv1 models too."),
    **dict.fromkeys(("cfglayers", "ops", "speed"), "`duskdet info CFG` lists the cost of each layer."),
}

FAILURE, BAD_USAGE, INTERRUPTED, BROKEN_PIPE = 1, 2, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command line and return its exit status."""
    try:
        with _showing_warnings():
            status = _dispatch(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
    except Error as error:
        report("error", shown_text(str(error)))
        return BAD_USAGE if isinstance(error, UsageError | OverwriteError) else FAILURE
    except MemoryError:
        report("error", "out of memory. Use a smaller network size or smaller images.")
        return FAILURE
    except KeyboardInterrupt:
        report("error", "interrupted.")
        return INTERRUPTED
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would fail again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return BROKEN_PIPE
    except OSError as error:
        report("error", f"{error.filename or 'cannot write the output'}: {error.strerror or error}.")
        return FAILURE
    return status


@contextlib.contextmanager
def _showing_warnings() -> Iterator[None]:
    shown = WarningFilter()

    def show(message: Warning | str, *_: object, **__: object) -> None:
        if shown.admits(message):
            report("warning", str(message))

    with warnings.catch_warnings():
        warnings.simplefilter("always", DuskdetWarning)
        warnings.showwarning = show
        try:
            yield
        finally:
            for total in shown.totals():
                report("warning", total)


def _dispatch(words: list[str]) -> int:
    if words[:1] == ["help"]:
        words = [*words[1:], "--help"]
    loose = list(map(loose_spelling, words))
    if loose == ["version"]:
        from importlib.metadata import version

        print(f"duskdet {version('duskdet')}")
        return 0
    if set(loose) <= {"detector", "h", "help"}:
        print(_overview())
        return 0
    name, arguments = _split_command(words)
    command = importlib.import_module(f"{__name__}.commands.{COMMANDS[name][0]}")
    parser = Parser(f"duskdet {name}", command.__doc__ or "")
    parser.set_defaults(command_line=[*name.split(), *arguments])
    command.configure(parser)
    args = parser.parse(arguments)
    status: int = 0 if args is None else command.run(args)
    return status


def _split_command(words: list[str]) -> tuple[str, list[str]]:
    """The command's name and the other words. As in Darknet, flags may stand before or within the name."""
    names = [*COMMANDS, *_UNSUPPORTED]
    name, rest = _take_word(words, {known.split()[0] for known in names})
    if name == "detector":
        second, rest = _take_word(rest, {known.split()[1] for known in names if " " in known})
        name = f"{name} {second}".strip()
    if name in _UNSUPPORTED:
        raise UsageError(f"Darknet's `{name}` is not supported. {_UNSUPPORTED[name]}")
    if name not in COMMANDS:
        similar = difflib.get_close_matches(name, COMMANDS, n=1, cutoff=0.7)
        similar = [command for command in COMMANDS if command.endswith(f" {name}")] or similar
        hint = f"Did you mean `duskdet {similar[0]}`?" if similar else "`duskdet --help` lists the commands."
        raise UsageError(f"`{name}` is not a command. {hint}" if name else f"no command was given. {hint}")
    return name, rest


def _take_word(words: list[str], known: set[str]) -> tuple[str, list[str]]:
    """The first word that is neither a flag nor a flag's value, spelled as in `known`, and the others."""
    spellings = {loose_spelling(word): word for word in known}
    for place, word in enumerate(words):
        may_be_value = place > 0 and is_flag(words[place - 1])
        if not is_flag(word) and (loose_spelling(word) in spellings or not may_be_value):
            return spellings.get(loose_spelling(word), word), words[:place] + words[place + 1 :]
    return "", words


def _overview() -> str:
    width = max(map(len, COMMANDS))
    rows = "\n".join(f"  {name:{width}}  {summary}" for name, (_, summary) in COMMANDS.items())
    return (
        "usage: duskdet COMMAND ...\n\nRun and train Darknet detectors.\n\n"
        f"commands:\n{rows}\n\n`duskdet COMMAND --help` describes a command, with examples."
    )
