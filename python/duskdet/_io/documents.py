"""The one reader of YAML and JSON. A small file cannot make it take much time, memory or stack."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from duskdet._errors import DataError, LimitError
from duskdet._io.text import read_text

YAML_SUFFIXES = (".yaml", ".yml")
MAX_DEPTH = 64
MAX_YAML_CHARACTERS = 2 << 20
"""Of the file, and of its values with every alias written out."""

_NOT_JSON_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
# Text from a web page has no-break spaces, which YAML would take for part of a key or a value.
_YAML_LAYOUT_BLANKS = re.compile("(?:^|(?<=[:,-]))[ \xa0]+|\xa0(?=[:#])", re.MULTILINE)


def read_json(path: Path, remake: str = "export it again") -> Any:
    """`remake` is the advice for a file that cannot be mended."""
    text = read_text(path, "a JSON file")
    if (depth := _json_depth(text)) > MAX_DEPTH:
        raise LimitError(
            f"{path} is nested {depth:,} levels deep; the limit is {MAX_DEPTH}. {remake.capitalize()}."
        )
    try:
        # `read_text` turns Unicode's line separators into "\n", which a strict reader refuses in a string.
        return json.loads(text, strict=False, object_pairs_hook=_unambiguous)
    except _RepeatedKeyError as fault:
        raise DataError(
            f"{path}: `{fault.args[0]:.80}` is set twice in one object. Keep one, or join their values."
        ) from None
    except json.JSONDecodeError as fault:
        raise DataError(
            f"{path}:{fault.lineno}: this is not valid JSON ({fault.msg.removesuffix(' at')}, column "
            f"{fault.colno}). {_json_remedy(text[: fault.pos].rstrip(), text[fault.pos :].strip(), remake)}"
        ) from None
    except ValueError:
        raise DataError(f"{path} holds a number with thousands of digits. {remake.capitalize()}.") from None


class _RepeatedKeyError(Exception):
    pass


def _unambiguous(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Files that were joined by hand repeat a key, and the parser would keep only its last value."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        for key, value in pairs:
            if value is not fields[key] and value != fields[key]:
                raise _RepeatedKeyError(key)
    return fields


def _json_remedy(before: str, after: str, remake: str) -> str:
    """From the text on both sides of the place where parsing failed."""
    if not before and not after:
        return f"The file is empty. {remake.capitalize()}."
    if after.startswith(("//", "/*", "#", "```")):
        return "Remove the comment or the code fence."
    # Python's versions differ on whether the comma or the bracket is the place.
    if re.match(r",\s*[]}]", after) or (before.endswith(",") and after.startswith(("]", "}"))):
        return "Remove the comma after the last item."
    if after.startswith("'"):
        return "Write strings in double quotes."
    return f"If the file is cut off, {remake}."


def _json_depth(text: str) -> int:
    """Counted on the text, as walking a large file's objects would take longer than parsing them."""
    unescaped = re.sub(rb"\\.", b"", text.encode())
    marks = np.frombuffer(unescaped.translate(None, _NOT_JSON_STRUCTURE), np.uint8)
    is_quote = marks == ord('"')
    brackets = marks[~is_quote & ~np.logical_xor.accumulate(is_quote)]
    steps = np.where((brackets == ord("[")) | (brackets == ord("{")), np.int8(1), np.int8(-1))
    return int(steps.cumsum(dtype=np.int32).max(initial=0))


def read_yaml(path: Path) -> object:
    """Dicts, lists and strings; None for an empty file.

    Every scalar stays a string, so that classes called `no` and `007` keep their names.
    """
    import yaml

    text = read_text(path, "a YAML file")
    if len(text) > MAX_YAML_CHARACTERS:
        raise LimitError(
            f"{path} has {len(text):,} characters; the limit for YAML is {MAX_YAML_CHARACTERS:,}."
        )
    text = _YAML_LAYOUT_BLANKS.sub(lambda blanks: " " * len(blanks[0]), text)
    loader = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader
    try:
        _check_yaml_events(yaml.parse(text, loader), path)
        return yaml.load(text, loader)
    except yaml.MarkedYAMLError as fault:
        line = fault.problem_mark.line if fault.problem_mark else 0
        written = text.split("\n")[line : line + 1]
        hint = "Correct that line"
        if "\t" in "".join(written):
            hint = "Indent with spaces, not tabs"
        elif "```" in "".join(written):
            hint = "Remove the code fence"
        elif "\\" in "".join(written):
            hint = "Write a path with forward slashes, or in single quotes"
        raise DataError(f"{path}:{line + 1}: this is not valid YAML ({fault.problem}). {hint}.") from None
    except yaml.YAMLError as fault:
        raise DataError(f"{path} is not valid YAML ({str(fault).splitlines()[0]}).") from None


class _OpenCollection:
    def __init__(self, anchor: str | None, size_before: int, *, is_mapping: bool) -> None:
        self.anchor, self.size_before, self.is_mapping = anchor, size_before, is_mapping
        self.children = 0
        self.height = 1
        """How many levels it has, those that its aliases bring included."""
        self.keys: set[str] = set()


def _check_yaml_events(events: Any, path: Path) -> None:
    """Refuse what is too deep or too large once its aliases are written out, before any of it is built."""
    import yaml

    size, stack = 0, list[_OpenCollection]()
    size_and_height: dict[str | None, tuple[int, int]] = {}
    for event in events:
        where, height = f"{path}:{event.start_mark.line + 1}", 0
        if isinstance(event, yaml.NodeEvent) and stack:
            parent = stack[-1]
            parent.children += 1
            if parent.is_mapping and parent.children % 2 and isinstance(event, yaml.ScalarEvent):
                if event.value in parent.keys:
                    raise DataError(f"{where}: `{event.value}` is set twice. Keep one.")
                parent.keys.add(event.value)
        if isinstance(event, yaml.CollectionStartEvent):
            stack.append(
                _OpenCollection(event.anchor, size, is_mapping=isinstance(event, yaml.MappingStartEvent))
            )
            size += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            closed = stack.pop()
            height = closed.height
            size_and_height[closed.anchor] = size - closed.size_before, height
        elif isinstance(event, yaml.ScalarEvent):
            size_and_height[event.anchor] = len(event.value) + 1, 0
            size += len(event.value) + 1
        elif isinstance(event, yaml.AliasEvent):
            added, height = size_and_height.get(event.anchor, (0, 0))
            size += added
        if stack:
            stack[-1].height = max(stack[-1].height, height + 1)
        if len(stack) + height > MAX_DEPTH:
            raise LimitError(f"{where}: the values are nested too deeply; the limit is {MAX_DEPTH} levels.")
        if size > MAX_YAML_CHARACTERS:
            raise LimitError(
                f"{where}: the aliases multiply the file beyond the limit of {MAX_YAML_CHARACTERS:,} "
                "characters. Write the values out."
            )
