"""What the commands that work through a list of labelled images share."""

import contextlib
from collections.abc import Callable, Iterator

from tqdm import tqdm

from duskdet._cli.device_flags import add_device_flags
from duskdet._cli.launch import add_gpus_flag
from duskdet._cli.parser import Parser
from duskdet._io.filekind import FileKind
from duskdet._io.ranks import Ranks


def add_list_arguments(parser: Parser) -> None:
    """The files and flags of a command that runs a model over the `valid` list."""
    parser.add_file("data", FileKind.DATA, "names the classes and the `valid` list")
    parser.add_file("cfg", FileKind.CFG, "the network")
    parser.add_file("weights", FileKind.WEIGHTS, "its weights")
    parser.add_argument(
        "-letter_box",
        dest="letterbox",
        action="store_const",
        const=True,
        help="keep each image's aspect ratio (default: as the cfg says)",
    )
    parser.add_argument(
        "--no-letterbox", dest="letterbox", action="store_const", const=False, help="stretch each image"
    )
    add_exif_flag(parser)
    parser.add_argument("-dont_show", action="store_true", help="accepted; no window is opened in any case")
    add_device_flags(parser)
    add_gpus_flag(parser)


def add_exif_flag(parser: Parser) -> None:
    parser.add_argument("--no-exif", dest="exif", action="store_false", help="do not turn images upright")


@contextlib.contextmanager
def image_counter(ranks: Ranks) -> Iterator[Callable[[int, int], None]]:
    """A function of the images done and their total, which draws a progress bar on a terminal."""
    with tqdm(unit=" images", disable=None if ranks.is_first else True, leave=False, delay=0.5) as bar:

        def count(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield count
