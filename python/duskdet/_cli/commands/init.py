"""Make a folder that is ready to train on, from labelled images as a tool exports them.

The folder gets the images, their labels, the two lists, obj.names, obj.data, and a cfg whose classes,
filters, anchors and schedule fit the data. The source is not changed. The command prints where the class
names and the split came from, and what became of every image, label file and box.

Examples:
  duskdet init my-export.zip parts --size 608x352
  duskdet init yolo data.yaml parts
  duskdet init voc BCCD cells --model yolo-fastest.cfg --iterations 600
  duskdet init coco coco2017 coco
  duskdet init fddb ~/Downloads/fddb fddb --model tiny-yolo-face
"""

import argparse
import functools
from pathlib import Path

import numpy as np

from duskdet import _core
from duskdet._cli.data_flags import add_source_flags
from duskdet._cli.parser import Parser, UsageError, integer_from, width_by_height
from duskdet._cli.suggestions import suggested_command
from duskdet._data.anchors import sizes_at_input
from duskdet._data.cfg_editor import CfgEditor, find_cfg, template_names
from duskdet._data.formats.layouts import LAYOUTS
from duskdet._data.importing import TrainingFolder, import_data_set
from duskdet._io.terminal import printable

# Darknet's rule of thumb for the length of a run.
_MIN_ITERATIONS, _ITERATIONS_PER_CLASS = 6000, 2000


def configure(parser: Parser) -> None:
    parser.add_argument(
        "format",
        nargs="?",
        choices=list(LAYOUTS),
        metavar="LAYOUT",
        help=f"{', '.join(LAYOUTS)} (default: the one that the source is in)",
    )
    parser.add_argument(
        "source", metavar="SOURCE", help="a folder, a zip file, a data.yaml or a file of labels"
    )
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
    add_source_flags(parser)


def run(args: argparse.Namespace) -> int:
    if args.format is None and args.source in LAYOUTS and not Path(args.source).exists():
        raise UsageError("the folder to make is missing: duskdet init [LAYOUT] SOURCE OUT.")
    cfg = CfgEditor(find_cfg(args.model))
    cfg.set_batch(args.batch)
    if args.size:
        cfg.set_size(*args.size)
    cfg_name = f"{cfg.path.stem}.cfg"
    folder = import_data_set(
        args.source,
        args.out,
        layout=args.format,
        names=args.names,
        valid_fraction=args.valid,
        extra_files=functools.partial(_fitted_cfg, cfg, cfg_name, args.iterations),
    )

    print(printable(folder.summary))
    if command := suggested_command("detector", "train", folder.data, folder.path / cfg_name, "-map"):
        print(f"Next, with a weights file after the cfg if you have one to start from:\n  {command}")
    return 0


def _fitted_cfg(cfg: CfgEditor, name: str, iterations: int | None, folder: TrainingFolder) -> dict[str, str]:
    """Set the classes, the filters before each head, the anchors and the schedule."""
    labelled, classes = [one for one in folder.train if len(one.boxes)], len(folder.names)
    class_ids = np.concatenate([one.boxes[:, 0] for one in labelled]).astype(np.int64)
    cfg.set_classes(np.bincount(class_ids, minlength=classes).tolist())
    cfg.set_anchors(np.concatenate([sizes_at_input(one.boxes, one.size, cfg.model) for one in labelled]))
    cfg.set_schedule(iterations or max(_MIN_ITERATIONS, _ITERATIONS_PER_CLASS * classes, len(labelled)))
    # This raises for a cfg that training would refuse, while the folder can still be dropped.
    _core.TrainingConfig(cfg.model)
    return {name: cfg.text}
