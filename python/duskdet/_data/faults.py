"""Gathers the faults of a data set, so that they are reported together, each kind once."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

from duskdet._errors import DataError, Error
from duskdet._warnings import warn

Result = TypeVar("Result")

_MAX_EXAMPLES = 3


@dataclass(frozen=True)
class Fault:
    """A kind of fault."""

    what: str
    remedy: str = ""
    fatal: bool = False


_told: ContextVar[set[Fault]] = ContextVar("told")


@contextlib.contextmanager
def warning_once_of_each_kind() -> Iterator[None]:
    """For a job that reads the same labels in several stages, under several names."""
    token = _told.set(set())
    try:
        yield
    finally:
        _told.reset(token)


class Faults:
    def __init__(self, rewrite: Callable[[str], str] = str) -> None:
        """`rewrite` gives each message its final form."""
        self._rewrite = rewrite
        self._counts: Counter[Fault] = Counter()
        self._examples: dict[Fault, list[str]] = defaultdict(list)
        self._caught: list[Error] = []
        self._seen: set[tuple[Fault, str]] = set()

    def add(self, fault: Fault, example: str) -> None:
        """Count one case of `fault`. `example` says where it is, and shows it."""
        self._counts[fault] += 1
        if self._counts[fault] <= _MAX_EXAMPLES:
            # A line break in a file's name must not pass for another example.
            self._examples[fault].append(example.replace("\n", "\\n"))

    def add_once(self, fault: Fault, example: str) -> None:
        """As `add`, for a file that may be read several times."""
        if (fault, example) not in self._seen:
            self._seen.add((fault, example))
            self.add(fault, example)

    def add_error(self, error: Error) -> None:
        self._caught.append(error)

    def attempt(self, function: Callable[..., Result], *arguments: object) -> Result | None:
        """The function's result. An error is kept and gives None, so that the caller can look for others."""
        try:
            return function(*arguments)
        except Error as error:
            self.add_error(error)
            return None

    @property
    def errors(self) -> list[str]:
        grouped = [self._describe(fault) for fault in self._counts if fault.fatal]
        return [*dict.fromkeys(self._rewrite(str(error)) for error in self._caught), *grouped]

    @property
    def warnings(self) -> list[str]:
        return [self._describe(fault) for fault in self._counts if not fault.fatal]

    def report(self) -> None:
        """Issue the warnings, and raise one exception that holds all the errors."""
        told = _told.get(set())
        for fault in self._counts:
            if not fault.fatal and fault not in told:
                told.add(fault)
                warn(self._describe(fault))
        errors = self.errors
        if len(errors) == 1 and self._caught:
            self._caught[0].args = (errors[0],)
            raise self._caught[0]
        if errors:
            raise DataError("\n".join(errors))

    def unwrap(self, result: Result | None) -> Result:
        """`report`, and then the result of an `attempt`, which is there since no error was raised."""
        self.report()
        assert result is not None
        return result

    def _describe(self, fault: Fault) -> str:
        count, examples = self._counts[fault], self._examples[fault]
        lines = [f"{fault.what} ({count:,}). {fault.remedy}".rstrip(), *examples]
        if count > len(examples):
            lines.append(f"and {count - len(examples):,} more")
        return self._rewrite("\n  ".join(lines))
