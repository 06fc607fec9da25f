"""Score a model on the `valid` list: Darknet's mAP, COCO's twelve figures, or FDDB's discrete ROC.

Examples:
  duskdet detector map obj.data yolov4-tiny.cfg backup/yolov4-tiny_best.weights
  duskdet detector map voc.data yolov3.cfg yolov3.weights -points 11 -iou_thresh 0.75
  duskdet detector map obj.data yolov4-tiny.cfg yolov4-tiny.weights --metric coco --plot curves.png
  duskdet detector map obj.data yolov4-tiny.cfg backup/yolov4-tiny_best.weights --report report
"""

import argparse
from typing import get_args

from duskdet._cli.data_flags import add_list_arguments, load_on_device
from duskdet._cli.launch import run_on_ranks
from duskdet._cli.parser import Parser, fraction, integer_from
from duskdet._cli.progress import image_counter
from duskdet._data.image_store import ImageStore
from duskdet._evaluation.evaluate import run_validation
from duskdet._evaluation.report import prepare_report_folder, write_report
from duskdet._evaluation.scoring import Metric, MetricSettings
from duskdet._io.datafile import DataFile
from duskdet._io.files import as_path
from duskdet._io.guard import OutputGuard
from duskdet._io.ranks import Ranks
from duskdet._io.terminal import printable, report


def configure(parser: Parser) -> None:
    add_list_arguments(parser)
    parser.add_argument("--metric", choices=get_args(Metric), default="darknet", help="default: darknet")
    parser.add_argument(
        "-iou_thresh", type=fraction, default=0.5, metavar="T", help="the IoU of a match (default: 0.5)"
    )
    parser.add_argument(
        "-points",
        type=integer_from(0),
        default=0,
        metavar="P",
        help="recall points: 0 for the whole area (default), 11 as in VOC 2007, 101 as in COCO",
    )
    parser.add_argument(
        "-thresh", type=fraction, default=0.25, metavar="T", help="the score for TP and FP (default: 0.25)"
    )
    parser.add_argument("--plot", metavar="FILE", help="draw the curves into a PNG, SVG or PDF file")
    parser.add_argument(
        "--report", metavar="DIR", help="write report.html, which shows the model's errors, and report.json"
    )


def run(args: argparse.Namespace) -> int:
    return run_on_ranks(_score, args)


def _score(args: argparse.Namespace, ranks: Ranks) -> int:
    settings = MetricSettings(args.metric, args.iou_thresh, args.points, args.thresh)
    if args.plot:
        from duskdet._image.figures import check_figure_path

        check_figure_path(as_path(args.plot))
    data, loaded = DataFile(args.data), load_on_device(args, ranks)
    guard = OutputGuard(args.cfg, args.weights)
    guard.protect_data_set(data)
    plot = guard.check(args.plot, "--plot") if args.plot else None
    folder = None
    if args.report is not None:
        folder = as_path(args.report, "--report")
        if ranks.is_first:
            prepare_report_folder(folder, guard, "--report")
    store = ImageStore(loaded.model.channels, args.exif, loaded.threads)
    with image_counter(ranks) as count:
        scored = run_validation(data, loaded, settings, args.letterbox, store, ranks, count)
    if ranks.is_first:
        print(printable(scored.evaluation.report))
        if plot:
            with guard.writing(plot, "--plot"):
                scored.evaluation.plot(plot)
    if folder:
        page = write_report(folder, scored, data, loaded, store, ranks).page
        if ranks.is_first:
            report("note", f"the report is in {page}")
    return 0
