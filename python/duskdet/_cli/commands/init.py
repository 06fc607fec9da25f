"""Make a folder that is ready to train on, from labelled images in a published layout.

The folder gets the images, their labels, the two lists, obj.names, obj.data, and a cfg whose classes,
filters, anchors and schedule fit the data. The source is not changed.

Examples:
  duskdet init fddb ~/Downloads/fddb fddb --model tiny-yolo-face
  duskdet init voc BCCD cells --model yolo-fastest.cfg --iterations 600
  duskdet init coco coco2017 coco
  duskdet init yolo my-export parts --size 608x352
"""

import argparse
import importlib
import shlex

from duskdet._cli.parser import Parser, integer_from, width_by_height
from duskdet._data.faults import Faults
from duskdet._data.fit_cfg import CfgEditor, find_cfg, template_names
from duskdet._data.folder import fit_to_collection, require_vacant, write_folder
from duskdet._io.files import as_path, unreadable
from duskdet._io.terminal import printable


def configure(parser: Parser) -> None:
    parser.add_argument("format", choices=["fddb", "voc", "coco", "yolo"], help="the layout of the source")
    parser.add_argument("source", metavar="SOURCE", help="the folder of images and labels")
    parser.add_argument("out", metavar="OUT", help="the folder to make")
    parser.add_argument(
        "--model",
        default="yolov4-tiny",
        metavar="NAME|CFG",
        help=f"{', '.join(template_names())}, or a cfg file (default: %(default)s)",
    )
    parser.add_argument(
        "--iterations",
        type=integer_from(1),
        metavar="N",
        help="the length of the run (default: the largest of 6000, 2000 per class and one per image)",
    )
    parser.add_argument("--batch", type=integer_from(1), metavar="N", help="images per iteration")
    parser.add_argument("--size", type=width_by_height, metavar="WxH", help="input size (default: the cfg's)")


def run(args: argparse.Namespace) -> int:
    source, out = as_path(args.source, "SOURCE"), as_path(args.out, "OUT")
    if not source.exists():
        raise unreadable(source, FileNotFoundError())
    require_vacant(out)
    cfg = CfgEditor(find_cfg(args.model))
    cfg.set_batch(args.batch)
    if args.size:
        cfg.set_size(*args.size)

    faults = Faults()
    layout = importlib.import_module(f"duskdet._data.formats.{args.format}")
    collection = faults.unwrap(faults.attempt(layout.read, source, faults))
    fit_to_collection(cfg, collection, args.iterations)
    folder = write_folder(collection, cfg, out)

    for purpose, pictures in (("training", collection.train), ("validation", collection.valid)):
        print(f"{len(pictures):,} {purpose} images with {sum(len(p.boxes) for p in pictures):,} boxes")
    print(printable(f"classes: {', '.join(collection.names)}"))
    command = shlex.join(["duskdet", "detector", "train", str(folder.data), str(folder.cfg), "-map"])
    print(printable(f"Next, with a weights file after the cfg if you have one to start from:\n  {command}"))
    return 0
