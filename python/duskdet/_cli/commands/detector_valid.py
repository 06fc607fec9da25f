"""Write every detection on the `valid` list in the form that COCO's or VOC's own tools read.

In the .data file, `eval` chooses the form (coco or voc) and `results` the folder.

Examples:
  duskdet detector valid coco.data yolov4.cfg yolov4.weights
  duskdet detector valid voc.data yolov2.cfg yolov2.weights -out comp4_det_val_
"""

import argparse
import os

from duskdet._cli.data_flags import add_list_arguments, load_on_device
from duskdet._cli.launch import run_on_ranks
from duskdet._cli.parser import Parser
from duskdet._cli.progress import image_counter
from duskdet._data.faults import Faults
from duskdet._data.image_lists import find_images
from duskdet._data.image_store import ImageStore
from duskdet._errors import DataError
from duskdet._evaluation import result_files
from duskdet._evaluation.predictions import VALID_POSTPROCESSING, predict_images, require_heads
from duskdet._evaluation.validation import read_annotations
from duskdet._io.datafile import DataFile
from duskdet._io.files import prepare_folder
from duskdet._io.guard import OutputGuard
from duskdet._io.ranks import Ranks
from duskdet._io.terminal import one_line


def configure(parser: Parser) -> None:
    add_list_arguments(parser)
    parser.add_argument(
        "-out",
        metavar="NAME",
        help="the start of the files' names (default: coco_results or comp4_det_test_)",
    )


def run(args: argparse.Namespace) -> int:
    return run_on_ranks(_write_results, args)


def _start_of_names(out: str | None, form: str) -> str:
    """If `out` is only a folder, what follows it must not start with a dot, which would hide the file."""
    if out is None:
        return "coco_results" if form == "coco" else "comp4_det_test_"
    if os.path.basename(out) in (os.curdir, os.pardir):  # noqa: PTH119 (pathlib drops a last "/" or ".")
        out += os.sep
    return f"{out}coco_results" if form == "coco" and not os.path.basename(out) else out  # noqa: PTH119


def _write_results(args: argparse.Namespace, ranks: Ranks) -> int:
    data = DataFile(args.data)
    form = data.text("eval", "voc")
    if form not in ("coco", "voc"):
        raise DataError(f"{data.where('eval')}: eval={form} is not supported. Write eval=coco or eval=voc.")
    loaded = load_on_device(args, ranks)
    require_heads(loaded)
    model, faults = loaded.model, Faults()
    names = data.class_names(model.classes, loaded.cfg)
    images = list(dict.fromkeys(image for _, image in find_images(data.file("valid"), faults)))
    faults.report()
    stated = (
        read_annotations(data, images, model.classes) if form == "coco" and "annotations" in data else None
    )
    folder = prepare_folder(data.output_folder("results", "results"))
    guard = OutputGuard(args.cfg, args.weights)
    guard.protect_data_set(data)
    start = _start_of_names(args.out, form)
    path, prefix = folder / f"{start}.json", f"{folder}{os.sep}{start}"
    if form == "coco":
        guard.check(path, "-out", is_own=result_files.is_coco_results)
    for voc_path in result_files.voc_paths(prefix, names) if form == "voc" else ():
        guard.check(voc_path, "-out")

    store = ImageStore(model.channels, args.exif, loaded.threads)
    letterbox = model.letterbox if args.letterbox is None else args.letterbox
    with image_counter(ranks) as count:
        results = predict_images(loaded, images, store, VALID_POSTPROCESSING, letterbox, ranks, count)
    if not ranks.is_first:
        return 0

    if form == "voc":
        for voc_path, text in result_files.voc_results(prefix, results, images, names).items():
            guard.write(voc_path, text, "-out")
        written = f"{len(names)} files, {prefix}*.txt"
    elif stated:
        written = str(path)
        result_files.write_coco_results(path, results, [one.id for one in stated.images], stated.category_ids)
    else:
        written = str(path)
        result_files.write_coco_results(
            path, results, result_files.image_ids(images), result_files.category_ids(names)
        )
        if truth := result_files.labels_as_coco(data, names, images, results):
            truth_path = path.with_stem(f"{path.stem}_truth")
            guard.write(truth_path, truth.to_json(), "-out")
            written += f", and the labels with the same ids to {truth_path}"
    print(one_line(f"Wrote the detections in {len(results):,} images to {written}"))
    return 0
