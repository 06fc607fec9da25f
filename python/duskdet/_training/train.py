"""`duskdet.train`."""

from duskdet._data.faults import Faults
from duskdet._io.files import AnyPath
from duskdet._io.ranks import Ranks
from duskdet._training.options import Options
from duskdet._training.results import Training
from duskdet._training.run import OnStep, Run, check_on_step
from duskdet._training.setup import check_setup
from duskdet._warnings import warn


def train(
    data: AnyPath,
    cfg: AnyPath,
    weights: AnyPath | None = None,
    *,
    clear: bool = False,
    evaluate: bool = False,
    device: str = "auto",
    precision: str = "auto",
    seed: int = 0,
    deterministic: bool = False,
    threads: int | None = None,
    exif: bool = True,
    cache_gb: float | None = None,
    on_step: OnStep | None = None,
) -> Training:
    """Train up to the cfg's `max_batches`, as `detector train` does, and write into the `backup` folder.

    >>> run = train("obj.data", "yolov4-tiny.cfg", "yolov4-tiny.conv.29", evaluate=True, on_step=print)
    >>> run.best_weights, run.best_map50

    Args:
        data: the .data file, which names the lists of images, the class names and the backup folder.
        cfg: the network, with its augmentation, losses, optimiser and schedule.
        weights: a backbone or a model to start from, or a run's `_last.weights` to resume it.
        clear: start the iteration count, and so the schedule, from zero.
        evaluate: measure the mAP on the `valid` list as the run goes, and keep the best weights.
        device: "auto", "cpu", "cuda" or "cuda:N".
        precision: "auto" (fp32 on a CPU, mixed on a GPU), "fp32", "fp16" or "bf16".
        seed: decides the initial weights, the order of the images and their augmentation.
        deterministic: require a run that repeats bit for bit, as all do at present.
        threads: how many CPU threads train. None takes those that the process may use.
        exif: turn each image upright as its EXIF data says.
        cache_gb: the most gigabytes of decoded images to keep in memory, and again on a GPU. None takes a
            quarter of the machine's memory and half of the GPU's free memory. Other images are decoded anew.
        on_step: called with a `Step` after each iteration. If it raises, or on Ctrl-C, the run is saved to
            `_last.weights` before the exception goes on.
    """
    options = Options(data, cfg, weights, clear, evaluate, device, precision, seed, threads, exif, cache_gb)
    options.check()
    check_on_step(on_step)
    faults, ranks = Faults(), Ranks()
    setup = faults.unwrap(check_setup(options, faults, ranks))
    if setup.start.partial:
        warn(setup.start.partial)
    return Run(setup, options, ranks).train(on_step)
