"""All that programs may rely on is listed in public_surface.txt.

What a release has offered stays for good, so a line may be added to or extended, and never taken away.
To rewrite the list: python tests/project/test_public_surface.py > tests/public_surface.txt
"""

import argparse
import ctypes
import dataclasses
import dis
import importlib
import inspect
import pkgutil
from pathlib import Path

import duskdet
from duskdet._cli import COMMANDS
from duskdet._cli.parser import Parser
from duskdet._evaluation.metrics.boxes import Curve, Roc
from duskdet._evaluation.result import ClassScore

# Callers get these from others, and never make them.
RESULTS = (ClassScore, Curve, Roc)
SPECIAL_METHODS = ("__getitem__", "__iter__", "__len__")


def is_ours(value):
    return getattr(value, "__module__", "").startswith("duskdet")


def parameters_of(function):
    plain = [one.replace(annotation=one.empty) for one in inspect.signature(function).parameters.values()]
    return str(inspect.Signature([one for one in plain if one.name not in ("self", "cls")]))


def describe_class(name, kind):
    is_result = dataclasses.is_dataclass(kind) or kind is duskdet.Detections
    if is_ours(kind.__init__) and not is_result:
        yield name + parameters_of(kind.__init__)
    else:
        yield name
    members = {one.name: None for one in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else {}
    for base in filter(is_ours, reversed(kind.__mro__)):
        members |= dict.fromkeys(vars(base).get("__annotations__", ())) | vars(base)
    if is_ours(kind.__init__) and not dataclasses.is_dataclass(kind):
        stored = [one.argval for one in dis.get_instructions(kind.__init__) if one.opname == "STORE_ATTR"]
        members = dict.fromkeys(stored) | members
    for member, value in sorted(members.items()):
        if not member.startswith("_") or member in SPECIAL_METHODS:
            value = getattr(kind, member).__func__ if isinstance(value, classmethod) else value
            yield f"{name}.{member}{parameters_of(value) if inspect.isfunction(value) else ''}"


def describe_python():
    for module in (duskdet, duskdet.darknet, duskdet.dnn):
        for short in module.__all__:
            name, value = f"{module.__name__}.{short}", getattr(module, short)
            if inspect.isclass(value) and is_ours(value):
                yield from describe_class(name, value)
            elif inspect.isfunction(value) and not hasattr(ctypes, short):
                yield name + parameters_of(value)
            else:
                yield name
    for kind in RESULTS:
        yield from describe_class(kind.__name__, kind)


def describe_commands():
    for name, (module, _) in COMMANDS.items():
        parser = Parser(name, "")
        importlib.import_module(f"duskdet._cli.commands.{module}").configure(parser)
        yield " ".join(["duskdet", name, *(one.dest.upper() for one in parser._get_positional_actions())])
        for one in parser._get_optional_actions():
            if one.dest != "help":
                default = (
                    "" if one.nargs == 0 or one.default in (None, argparse.SUPPRESS) else f" = {one.default}"
                )
                yield f"duskdet {name} {' '.join(one.option_strings)}{default}"


def describe():
    return [*describe_python(), *describe_commands()]


def test_the_public_surface_is_the_listed_one():
    assert describe() == (Path(__file__).parents[1] / "public_surface.txt").read_text("utf-8").splitlines()


def test_nothing_else_looks_public():
    modules = {module.name for module in pkgutil.iter_modules(duskdet.__path__)}
    names = {name for name in {*dir(duskdet), *modules} if not name.startswith("_")}
    assert names == {*duskdet.__all__, "darknet", "dnn"}


if __name__ == "__main__":
    print("\n".join(describe()))
