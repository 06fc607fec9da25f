"""Train a detector on your own labelled images, and score it.

SOURCE is a folder, a zip file or a data.yaml, as a labelling tool exports it. OUT becomes a model folder for
`duskdet detect --model OUT`, with a page that shows the model's errors. The first run downloads a pretrained
backbone. Ctrl-C saves the run, and the same command resumes it.

Examples:
  duskdet fit my-images
  duskdet fit my-export.zip parts --minutes 30
  duskdet fit data.yaml parts --model small --size 640x384 -gpus 0,1
  duskdet fit my-images parts --backbone face
"""

import argparse
import contextlib
from dataclasses import replace

from duskdet._cli import INTERRUPTED
from duskdet._cli.data_flags import add_source_flags
from duskdet._cli.device_flags import add_device_flags
from duskdet._cli.interrupts import STOP_SIGNALS
from duskdet._cli.launch import add_gpus_flag, run_on_ranks
from duskdet._cli.parser import Parser, integer_from, width_by_height
from duskdet._cli.progress import image_counter
from duskdet._cli.suggestions import suggested_command
from duskdet._cli.training_display import log_now_and_then, training_display
from duskdet._evaluation.metrics.errors import THRESHOLDS
from duskdet._fit.designs import DESIGNS
from duskdet._fit.job import Job
from duskdet._fit.pretrained import PRETRAINED
from duskdet._fit.request import make_request
from duskdet._fit.result import FitResult
from duskdet._io.ranks import Ranks
from duskdet._io.terminal import printable
from duskdet._io.wording import plural
from duskdet._training.pace import forecast
from duskdet._training.run import Run
from duskdet._training.setup import Setup


def configure(parser: Parser) -> None:
    add = parser.add_argument
    add("source", metavar="SOURCE", help="the labelled images")
    add("out", nargs="?", metavar="OUT", help="the folder to make (default: the source's name with -model)")
    add(
        "--model",
        default="nano",
        metavar="NAME|CFG",
        help=f"{', '.join(DESIGNS)}, or a cfg or built-in cfg's name, which starts from --backbone or "
        "else from random weights (default: %(default)s)",
    )
    add(
        "--backbone",
        metavar="NAME|FILE",
        help=f"{', '.join(one.name for one in PRETRAINED)}, face, none, a .safetensors file or Darknet "
        "weights (default: the model's own)",
    )
    add("--epochs", type=integer_from(1), metavar="N", help="passes over the images (default: chosen)")
    add("--minutes", type=float, metavar="M", help="fit the run into this time")
    add("--size", type=width_by_height, metavar="WxH", help="input size (default: chosen)")
    add("--batch", type=integer_from(1), metavar="N", help="images in one iteration (default: 16)")
    add_source_flags(parser)
    add("--seed", type=integer_from(0), default=0, metavar="N", help="for training's random choices")
    add_device_flags(parser, with_precision=False)
    add_gpus_flag(parser)


def run(args: argparse.Namespace) -> int:
    return run_on_ranks(_fit, args)


def _fit(args: argparse.Namespace, ranks: Ranks) -> int:
    request = make_request(
        args.source,
        args.out,
        model=args.model,
        backbone=args.backbone,
        epochs=args.epochs,
        minutes=args.minutes,
        size=args.size,
        batch=args.batch,
        names=args.names,
        valid=args.valid,
        seed=args.seed,
        device=args.device,
        threads=args.threads,
    )
    job = Job(request, ranks, _tell)
    job.options = replace(job.options, stop_signals=STOP_SIGNALS)
    with job.prepared():
        if not job.is_trained:
            with image_counter(ranks) as count:
                training, setup = job.open_run(count)
            with contextlib.closing(training):
                if not _train(training, setup, ranks):
                    return INTERRUPTED
        elif ranks.is_first:
            _tell("This run has already ended, so it is only scored. Other options start a new one.")
        result = job.finish()
    if ranks.is_first:
        _tell(_closing_lines(result))
    return 0


def _tell(text: str) -> None:
    print(printable(text), flush=True)


def _train(training: Run, setup: Setup, ranks: Ranks) -> bool:
    """Returns whether the run came to its end."""
    first, length, pace = training.trainer.iteration, setup.config.max_batches, training.pace()
    try:
        if not ranks.is_first:
            training.train(None)
            return True
        epochs = max(round(length * setup.config.batch / len(setup.images)), 1)
        size = f"{setup.model.width}x{setup.model.height}"
        shared = f", on each of {ranks.size} ranks" if ranks.size > 1 else ""
        _tell(
            f"Training for {plural(epochs, 'epoch')} at {size} in batches of "
            f"{setup.config.batch}, on {training.trainer.description}{shared}."
        )
        if first:
            _tell(f"Resuming at iteration {first:,} of {length:,}.")
        _tell(forecast(pace, length - first))
        with training_display(first, length, ranks, log_now_and_then) as show:
            training.train(show)
    except KeyboardInterrupt:
        if not training.has_stopped:
            raise
        return False
    finally:
        if training.saved_on_stopping:
            _tell(f"Saved at iteration {training.trainer.iteration:,}. The same command goes on from there.")
    return True


def _closing_lines(result: FitResult) -> str:
    scores = result.evaluation
    lines = [
        f"AP {100 * scores.map:.1f} and AP50 {100 * scores.map50:.1f} by COCO's rules, "
        f"on {plural(scores.images, 'held-out image')}.",
        f"The model is in {result.folder}, and {result.report} shows its errors.",
    ]
    if result.best_threshold is None:
        # AP counts boxes that are fainter than any threshold that is tried.
        floor = f" with a score above {THRESHOLDS[0]:g}: its AP comes from fainter boxes" * (scores.map50 > 0)
        return "\n".join([*lines, f"It finds nothing yet{floor}. Train for longer, or on more images."])
    threshold = f"{result.best_threshold:g}"
    if command := suggested_command("detect", "--model", result.folder, "--threshold", threshold, "IMAGE"):
        lines.append(f"To try it:\n  {command}")
    return "\n".join(lines)
