"""The progress bar of the commands that read a list of images."""

import contextlib
from collections.abc import Callable, Iterator

from tqdm import tqdm

from duskdet._io.ranks import Ranks


@contextlib.contextmanager
def image_counter(ranks: Ranks) -> Iterator[Callable[[int, int], None]]:
    """A function of the images done and their total, which draws a progress bar on a terminal."""
    with tqdm(unit=" images", disable=None if ranks.is_first else True, leave=False, delay=0.5) as bar:

        def count(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield count
