"""Label files as parsed documents, before it is known which layout they are in."""

import contextlib
import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias
from xml.etree import ElementTree

from duskdet._data.faults import Fault, Faults
from duskdet._data.source.annotations import Annotation
from duskdet._data.source.inventory import DOCUMENT_SUFFIXES
from duskdet._errors import DataError, Error, LimitError
from duskdet._io.documents import MAX_DEPTH, read_json
from duskdet._io.files import read_bytes
from duskdet._io.text import decode_text, read_text

Documents: TypeAlias = Mapping[Path, Any]
Rows: TypeAlias = list[tuple[int, list[str]]]
"""The cells of each row that is not blank, with its line."""

MALFORMED = Fault("Annotations that cannot be read", "Correct or remove them.", fatal=True)
_SHAPE_ERRORS = (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError)
_DECLARED_ENCODING = re.compile(rb"\s*<\?xml[^>]*encoding=[\"'](?!utf)([\w.-]+)", re.IGNORECASE)


def read_xml(path: Path) -> ElementTree.Element:
    """Its tags are in lower case, and without a namespace."""
    content = read_bytes(path)
    # The parser knows no multi-byte encoding but Unicode's, and Chinese and Japanese tools declare others.
    if declared := _DECLARED_ENCODING.match(content):
        try:
            text = content.decode(encoding := declared[1].decode())
        except (LookupError, UnicodeError):
            raise DataError(f"{path} cannot be read as {encoding}. Save it as UTF-8.") from None
    else:
        text = decode_text(content, path)
    if "<!ENTITY" in text:
        raise DataError(f"{path} defines XML entities, which could multiply without bound. Write them out.")
    try:
        root = ElementTree.fromstring(text.lstrip())
    except (ElementTree.ParseError, UnicodeError) as error:
        raise DataError(f"{path}: this is not valid XML ({error}).") from None
    level = [root]
    for _ in range(MAX_DEPTH):
        for element in level:
            element.tag = element.tag.rpartition("}")[2].lower()
        if not (level := [child for element in level for child in element]):
            return root
    raise LimitError(f"{path} is nested too deeply; the limit is {MAX_DEPTH} levels. Export it again.")


def read_csv(path: Path) -> Rows:
    """Spreadsheets part the cells by commas, semicolons or tabs. A row of a box has six at the least."""
    text = read_text(path, "a CSV file")
    head = [line for line in text[:4096].split("\n") if line.strip()]
    delimiter = max(";\t,", key=lambda mark: sum(line.count(mark) >= 5 for line in head))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise DataError(f"{path}:{reader.line_num}: this is not valid CSV ({error}).") from None
    return [(line, cells) for line, cells in rows if any(cells)]


PARSERS: dict[str, Callable[[Path], Any]] = dict(
    zip(DOCUMENT_SUFFIXES, (read_xml, read_json, read_csv), strict=True)
)


@contextlib.contextmanager
def explained(where: object, entry: Callable[[], object] | None = None) -> Iterator[None]:
    """Turn the errors from a document of the wrong shape into one that shows the `entry` being read."""
    try:
        yield
    except Error:
        raise
    except _SHAPE_ERRORS as error:
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
        within = f", in {str(entry())[:200]}. Correct or remove that entry" if entry else ""
        raise DataError(f"{where}: {cause}{within}.") from None


def read_each(
    documents: Documents, read: Callable[[Path, Any], Iterable[Annotation]], faults: Faults
) -> list[Annotation]:
    """The annotations of all the files. The files that are malformed are reported together."""
    annotations: list[Annotation] = []
    for path, document in documents.items():
        try:
            with explained(path):
                annotations += read(path, document)
        except Error as error:
            faults.add(MALFORMED, str(error))
    return annotations
