"""Fit anchors to the boxes of the training list.

Writes anchors.txt and counters_per_class.txt into the working folder. For a [region] head, give the size of
its grid (13 for an input of 416) as the width and height.

Examples:
  duskdet detector calc_anchors obj.data -num_of_clusters 6 -width 416 -height 416
"""

import argparse
from pathlib import Path

import numpy as np

from duskdet._cli.parser import Parser, integer_from
from duskdet._data.anchors import fit_anchors, shape_iou
from duskdet._data.faults import Faults
from duskdet._data.image_lists import read_labelled_list
from duskdet._io.datafile import DataFile, read_names
from duskdet._io.filekind import FileKind
from duskdet._io.guard import FixedOutput, OutputGuard, has_reserved_name
from duskdet._io.terminal import report

# Up to this width the anchors are taken to be in cells, which need decimals.
_WIDEST_GRID = 32


def configure(parser: Parser) -> None:
    parser.add_file("data", FileKind.DATA, "names the training list")
    parser.add_argument("-num_of_clusters", type=integer_from(1), default=5, metavar="K", help="default: 5")
    parser.add_argument(
        "-width", type=integer_from(1), required=True, metavar="W", help="the network's width"
    )
    parser.add_argument("-height", type=integer_from(1), required=True, metavar="H", help="and its height")
    parser.add_argument("-dont_show", action="store_true", help="accepted; no window is opened in any case")
    parser.add_argument("-show", action="store_true", help="accepted, with a note; no plot is drawn")


def run(args: argparse.Namespace) -> int:
    data, faults = DataFile(args.data), Faults()
    classes = data.integer("classes") or len(read_names(data.file("names")))
    images = faults.unwrap(faults.attempt(read_labelled_list, data.file("train"), classes, faults))
    boxes = np.concatenate([one.boxes for one in images])
    sizes = boxes[:, 3:] * (args.width, args.height)
    anchors = fit_anchors(sizes, args.num_of_clusters)

    style = "3.0f" if args.width > _WIDEST_GRID else ".4f"
    listed = ", ".join(f"{width:{style}},{height:{style}}" for width, height in anchors)
    counts = np.bincount(boxes[:, 0].astype(np.int64), minlength=classes)
    counters = f"counters_per_class = {', '.join(map(str, counts))}"
    guard = OutputGuard()
    guard.protect_data_set(data)
    guard.write(Path("anchors.txt"), listed, FixedOutput("the anchors"), is_own=has_reserved_name)
    guard.write(Path("counters_per_class.txt"), counters, FixedOutput("the counts"), is_own=has_reserved_name)
    print(f"{len(images):,} images, {len(boxes):,} boxes\n{counters}")
    print(f" avg IoU = {shape_iou(sizes, anchors).max(axis=1).mean() * 100:.2f} % ")
    print(f"anchors = {listed}")
    if args.show:
        report("note", "-show draws nothing. `duskdet check DATA CFG` reports how well the anchors fit.")
    return 0
