"""What the words in the name of a folder or a file say about it."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from itertools import takewhile

TRAIN, VALID, TEST = "train", "val", "test"

_SPLITS = {
    **dict.fromkeys(("train", "training", "trainval", "trainset"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "valset", "validset", "minival"), VALID),
    **dict.fromkeys(("eval", "evaluation"), VALID),
    **dict.fromkeys(("test", "testing", "testset"), TEST),
}
# These say what kind of file a folder holds, and not which part of the set.
_KINDS = re.compile(
    r"(jpeg)?images?|imgs?|jpe?g|jpgs|originalpics|labels?|annotations?|ann(o|ot)?s?|xmls?|txts?"
)


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFC", name))
    return re.findall(r"\d+|[^\W\d_]+", spaced.casefold())


@lru_cache(maxsize=1 << 16)
def split_named_in(name: str) -> str:
    """The one split that `name` speaks of, or ""."""
    splits = {_SPLITS[word] for word in _words(name) if word in _SPLITS}
    return splits.pop() if len(splits) == 1 else TRAIN if splits == {TRAIN, VALID} else ""


def without_split(name: str) -> str:
    """What lists that belong together share, such as "autosplit" of autosplit_train and autosplit_val."""
    return " ".join(word for word in _words(name) if word not in _SPLITS)


@lru_cache(maxsize=1 << 16)
def _distinctive(name: str) -> str:
    words = [] if _KINDS.fullmatch(name.casefold()) else _words(name)
    return " ".join(_SPLITS.get(word, word) for word in words if not _KINDS.fullmatch(word))


def shared_depth(paths: Iterable[tuple[str, ...]]) -> int:
    """How many folders all the paths start with."""
    return sum(1 for _ in takewhile(lambda names: len(set(names)) == 1, zip(*set(paths), strict=False)))


def distinctive(folders: tuple[str, ...]) -> tuple[str, ...]:
    """A path without the words for kinds of file, so that labels/val and valid_images are the same."""
    return tuple(filter(None, map(_distinctive, folders)))
