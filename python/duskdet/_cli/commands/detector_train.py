"""Train a model, from nothing or from weights.

WEIGHTS may be a backbone, a whole model (also one for other classes), or a run's _last.weights, to resume it.
Checkpoints and the history go to the .data file's `backup` folder, and chart.png to the working folder.
Ctrl-C saves the run before it stops.

Examples:
  duskdet detector train obj.data yolov4-tiny.cfg -map
  duskdet detector train obj.data yolov4-tiny.cfg yolov4-tiny.conv.29 -map
  duskdet detector train obj.data yolov4-tiny.cfg backup/yolov4-tiny_last.weights -map
  duskdet detector train obj.data yolov4.cfg -gpus 0,1,2,3
"""

import argparse
import contextlib
import shlex
from dataclasses import replace
from pathlib import Path

from duskdet._cli import INTERRUPTED
from duskdet._cli.data_flags import add_setup_arguments
from duskdet._cli.device_flags import add_device_flags
from duskdet._cli.interrupts import STOP_SIGNALS
from duskdet._cli.launch import add_gpus_flag, run_on_ranks
from duskdet._cli.parser import Parser, integer_from, is_flag, loose_spelling
from duskdet._cli.progress import image_counter
from duskdet._cli.training_display import closing_lines, training_display
from duskdet._data.faults import Faults
from duskdet._io.ranks import Ranks
from duskdet._io.terminal import report
from duskdet._training.options import Options
from duskdet._training.pace import forecast
from duskdet._training.previews import write_previews
from duskdet._training.run import Run
from duskdet._training.setup import Setup, check_setup


def configure(parser: Parser) -> None:
    add_setup_arguments(parser)
    add = parser.add_argument
    add(
        "-map",
        action="store_true",
        help="measure the mAP on `valid` as the run goes, and keep the best weights",
    )
    add("-mAP_epochs", type=integer_from(1), default=4, metavar="N", help="epochs between those (default: 4)")
    add(
        "-show_imgs",
        action="store_true",
        help="write the first augmented batch, with its boxes, as aug_*.jpg",
    )
    add(
        "--iterations",
        type=integer_from(1),
        metavar="N",
        help="train so long, with the warm-up and schedule that init would write (default: the cfg's)",
    )
    add("--batch", type=integer_from(1), metavar="N", help="images in one iteration (default: the cfg's)")
    add(
        "-save_weights",
        type=integer_from(1),
        metavar="N",
        help="iterations between numbered weights files (default: the .data file's `saveweights`)",
    )
    add("--seed", type=integer_from(0), default=0, metavar="N", help="for every random choice (default: 0)")
    add(
        "--deterministic",
        action="store_true",
        help="require a run that repeats bit for bit, as all do at present",
    )
    add(
        "--cache-gb", type=float, metavar="GB", help="the most decoded images to keep in memory, and on a GPU"
    )
    add("-dont_show", action="store_true", help="accepted; no window is opened in any case")
    add_device_flags(parser, with_int8=False)
    add_gpus_flag(parser)
    parser.refuse("-mjpeg_port", "open chart.png, which is redrawn as the run goes.")
    parser.refuse("-chart", "a run that is resumed from its _last.weights continues its chart by itself.")
    parser.refuse("-benchmark_layers", "`duskdet info CFG` lists the cost of each layer.")
    for flag in ("-thresh", "-iou_thresh", "-points"):
        parser.refuse(flag, "training measures mAP@0.5. Run `duskdet detector map` on the saved weights.")


def run(args: argparse.Namespace) -> int:
    return run_on_ranks(_train, args)


def _train(args: argparse.Namespace, ranks: Ranks) -> int:
    options = Options(
        args.data,
        args.cfg,
        args.weights,
        clear=args.clear,
        evaluate=args.map,
        device=args.device,
        precision=args.precision,
        seed=args.seed,
        threads=args.threads,
        exif=args.exif,
        cache_gb=args.cache_gb,
        map_epochs=args.mAP_epochs,
        iterations=args.iterations,
        batch=args.batch,
        numbered_period=args.save_weights,
        stop_signals=STOP_SIGNALS,
    )
    options.check()
    faults = Faults()
    with image_counter(ranks) as count:
        checked = check_setup(options, faults, ranks, count)
    setup = faults.unwrap(checked)
    charts = Path("chart.png"), Path(f"chart_{setup.checkpoints.base}.png")
    with contextlib.closing(Run(setup, replace(options, charts=charts), ranks)) as training:
        try:
            if ranks.is_first:
                _train_and_show(training, setup, args, ranks)
            else:
                training.pace()
                training.train(None)
        except KeyboardInterrupt:
            if not training.has_stopped:
                raise
            return INTERRUPTED
    return 0


def _train_and_show(training: Run, setup: Setup, args: argparse.Namespace, ranks: Ranks) -> None:
    _introduce(setup, training, ranks)
    first, length = training.trainer.iteration, setup.config.max_batches
    report("note", forecast(training.pace(), length - first))
    if args.show_imgs:
        paths = write_previews(training.trainer, setup, Path())
        report("note", f"the first batch is drawn in {paths[0]} to {paths[-1]}.")
    try:
        with training_display(first, length, ranks) as show:
            result = training.train(show)
    finally:
        if training.saved_on_stopping:
            resume = _resuming_command(args, setup.checkpoints.path("last"))
            report("note", f"saved at iteration {training.trainer.iteration:,}. To go on, run:\n  {resume}")
    report("note", closing_lines(result, args.data, args.cfg))


def _introduce(setup: Setup, training: Run, ranks: Ranks) -> None:
    shared = f", on each of {ranks.size} ranks" if ranks.size > 1 else ""
    report("note", f"{setup.statistics.summary()}.")
    report("note", f"training on {training.trainer.description}{shared}; {setup.start}")
    if archive := training.earlier_run:
        last = archive / setup.checkpoints.path("last").name
        hint = f" To resume that run instead, give {last} after the cfg." if last.exists() else ""
        report("note", f"the checkpoints of an earlier run are now in {archive}.{hint}")


def _resuming_command(args: argparse.Namespace, last: Path) -> str:
    def is_clear(word: str) -> bool:
        return is_flag(word) and loose_spelling(word) == "clear"

    words = [word for word in args.command_line if word != args.weights and not is_clear(word)]
    words.insert(words.index(args.cfg) + 1, str(last))
    return shlex.join(["duskdet", *words])
