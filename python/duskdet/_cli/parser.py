"""argparse with Darknet's habits: flags with one dash, anywhere among the files."""

import argparse
import difflib
import functools
import os
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from duskdet._errors import Error
from duskdet._io.filekind import FileKind, file_kind

# Word processors and blogs turn a dash into these.
_DASHES = "-–—−"
_ORDERED_KINDS = (FileKind.DATA, FileKind.CFG, FileKind.WEIGHTS, FileKind.IMAGE, FileKind.VIDEO)
# Flags of hank-ai's Darknet, in their loose spelling: its names for ours, and those that change only its log.
_SYNONYMS = {"noshow": "dontshow", "camera": "c", "threshold": "thresh"}
_WITHOUT_EFFECT = {"verbose", "showdetails", "trace", "colour", "color", "nocolour", "nocolor"}
_REFUSED_EVERYWHERE = {
    **dict.fromkeys(("heatmap", "heatmaps"), "duskdet draws no heat maps."),
    "random": "images are taken in the order given.",
    "log": "redirect the output instead, as with `2>&1 | tee FILE`.",
    "skipclasses": "only `detect`, `detector test` and `detector demo` take it.",
}


class UsageError(Error):
    """The command line itself is wrong."""


def loose_spelling(word: str) -> str:
    """As in hank-ai's Darknet, `-dont_show`, `--dont-show` and `-DontShow` are one word."""
    return re.sub(f"[{_DASHES}_]", "", word).lower()


def kind_of_file(word: str) -> FileKind | None:
    return file_kind(Path(word)) if os.path.isfile(word) else None


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, documentation: str) -> None:
        description, marker, examples = documentation.partition("Examples:")
        self._flags: dict[str, argparse.Action] = {}
        super().__init__(
            prog=prog,
            description=description.strip(),
            epilog=(marker.lower() + examples).strip(),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        self._file_kinds: dict[str, FileKind] = {}
        self._refusals = dict(_REFUSED_EVERYWHERE)

    # argparse has no public list of its flags, so these two keep one.
    def add_argument(self, *names: Any, **options: Any) -> argparse.Action:
        return self._noted(super().add_argument(*names, **options))

    def add_argument_group(self, *titles: Any, **options: Any) -> Any:
        group: Any = super().add_argument_group(*titles, **options)
        add = group.add_argument
        group.add_argument = lambda *names, **settings: self._noted(add(*names, **settings))
        return group

    def _noted(self, action: argparse.Action) -> argparse.Action:
        self._flags |= dict.fromkeys(action.option_strings, action)
        return action

    def add_file(self, name: str, kind: FileKind, help: str, *, optional: bool = False) -> None:
        """Add a positional argument. Files that come in the wrong order get the corrected command."""
        self.add_argument(name, metavar=name.upper(), nargs="?" if optional else None, help=help)
        self._file_kinds[name] = kind

    def refuse(self, flag: str, reason: str) -> None:
        """Name one of Darknet's flags that this command does not support, with what to do instead."""
        self._refusals[loose_spelling(flag)] = reason

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message.rstrip('.')}.\nSee `{self.prog} --help`.")

    def parse(self, words: list[str]) -> argparse.Namespace | None:
        """The arguments, or None if help was asked for and has been printed."""
        flags, files = self._separate(words)
        if "-h" in flags or "--help" in flags:
            self.print_help()
            return None
        if expected := list(self._file_kinds.values()):
            self._check_order(files, flags, expected, list(map(kind_of_file, files[: len(_ORDERED_KINDS)])))
        # For a command that learns from its files which kinds to expect.
        self.set_defaults(check_order=functools.partial(self._check_order, files, flags))
        return self.parse_args([*flags, "--", *files] if files else flags)

    def _check_order(
        self, files: list[str], flags: list[str], expected: list[FileKind], kinds: list[FileKind | None]
    ) -> None:
        """Refuse `files` if their `kinds` are the `expected` ones in another order."""
        misplaced = any(
            found in expected and found in _ORDERED_KINDS and found != wanted
            for found, wanted in zip(kinds, expected, strict=False)
        ) or any(kind in expected and kind not in kinds[: len(expected)] for kind in kinds[len(expected) :])
        if not misplaced:
            return
        seen = ", ".join(
            f"{file} looks like {kind.value}" for file, kind in zip(files, kinds, strict=False) if kind
        )
        slots = [kinds.index(wanted) if wanted in kinds else None for wanted in expected]
        rest = [file for place, file in enumerate(files[: len(kinds)]) if place not in slots]
        corrected = [
            files[place] if place is not None else rest.pop(0) if rest else wanted.name
            for place, wanted in zip(slots, expected, strict=True)
        ]
        while corrected[-1] in FileKind.__members__:
            corrected.pop()
        corrected += [*rest, *files[len(kinds) :]]
        # No order helps with one file of a kind too many. The command will say what is wrong with it.
        if corrected == files:
            return
        command = shlex.join([*corrected, *flags])
        raise UsageError(f"the files are not in the expected order: {seen}. Run:\n  {self.prog} {command}")

    def _separate(self, words: list[str]) -> tuple[list[str], list[str]]:
        """The flags, each spelled as it was registered and with its value, and the other words.

        `parse_intermixed_args` will not do: it takes `-1.jpg` for a flag, forgets `--`, and cannot go on to
        say which file is missing.
        """
        flags: list[str] = []
        files: list[str] = []
        takes_value = False
        for place, word in enumerate(words):
            if word == "--":
                return flags, files + words[place + 1 :]
            if not is_flag(word):
                (flags if takes_value else files).append(word)
                takes_value = False
                continue
            typed, equals, value = word.partition("=")
            if flag := self._registered(typed):
                flags.append(flag + equals + value)
            takes_value = flag is not None and not equals and self._flags[flag].nargs != 0
        return flags, files

    def _registered(self, typed: str) -> str | None:
        """None for a flag that is accepted and has no effect."""
        known = {loose_spelling(flag): flag for flag in self._flags}
        key = loose_spelling(typed)
        if flag := typed if typed in self._flags else known.get(key) or known.get(_SYNONYMS.get(key, "")):
            return flag
        if key in _WITHOUT_EFFECT:
            return None
        if key in self._refusals:
            raise UsageError(f"Darknet's flag {typed} is not supported: {self._refusals[key]}")
        similar = difflib.get_close_matches(key, known, n=1)
        hint = f"Did you mean {known[similar[0]]}?" if similar else f"`{self.prog} --help` lists them."
        raise UsageError(f"{typed} is not a flag of `{self.prog}`. {hint}")


def is_flag(word: str) -> bool:
    return re.match(f"[{_DASHES}]+[A-Za-z]", word) is not None


def fraction(text: str) -> float:
    """An argparse type: a number from 0 to 1."""
    try:
        value = float(text)
    except ValueError:
        hint = f"; write {text.replace(',', '.')}" if re.fullmatch(r"0?,\d+", text) else ""
        raise argparse.ArgumentTypeError(f"must be a number from 0 to 1, not {text!r}{hint}") from None
    if not 0 <= value <= 1:
        hint = f"; for {text}% write {value / 100:g}" if 1 < value <= 100 else ""
        raise argparse.ArgumentTypeError(f"must be from 0 to 1, not {text}{hint}")
    return value


def integer_from(lowest: int) -> Callable[[str], int]:
    """An argparse type: a whole number of at least `lowest`."""

    def parse(text: str) -> int:
        if re.fullmatch(r"\+?[0-9]{19,}", text):
            raise argparse.ArgumentTypeError(f"must have at most 18 digits, not {text!r}")
        if not re.fullmatch(r"[+-]?[0-9]{1,18}", text) or int(text) < lowest:
            raise argparse.ArgumentTypeError(f"must be a whole number from {lowest} up, not {text!r}")
        return int(text)

    return parse


def width_by_height(text: str) -> tuple[int, int]:
    """An argparse type: `640x480`, or `416` for a square."""
    match = re.fullmatch(r"([1-9][0-9]{0,8})(?:[xX×,]([1-9][0-9]{0,8}))?", text)
    if not match:
        raise argparse.ArgumentTypeError(f"must be a size such as 640x480, or 416 for a square, not {text!r}")
    return int(match[1]), int(match[2] or match[1])
