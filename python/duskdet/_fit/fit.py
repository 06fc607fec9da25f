"""`duskdet.fit`."""

from duskdet._fit.job import Job
from duskdet._fit.request import make_request
from duskdet._fit.result import FitResult
from duskdet._io.datafile import Names
from duskdet._io.files import AnyPath
from duskdet._io.ranks import Ranks
from duskdet._training.run import OnStep, check_on_step


def fit(
    source: AnyPath,
    out: AnyPath | None = None,
    *,
    model: AnyPath = "nano",
    backbone: AnyPath | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    size: tuple[int, int] | None = None,
    batch: int | None = None,
    names: Names | None = None,
    valid: float | None = None,
    seed: int = 0,
    device: str = "auto",
    threads: int | None = None,
    on_step: OnStep | None = None,
) -> FitResult:
    """Train a detector on labelled images, as `duskdet fit` does. The same call resumes a stopped run.

    >>> run = fit("my-images", "out")
    >>> run.evaluation.map, run.best_threshold
    >>> Detector.load(run.folder).detect("new.jpg")

    Args:
        source: a folder, a zip file or a data.yaml, in any layout that `duskdet init` reads.
        out: the model folder to make. None takes the source's name with "-model", in the working folder.
        model: "nano", "small", or a cfg to train in their place.
        backbone: the name or file of the weights to start from, or "none". None takes the model's own.
        epochs: how often each training image is seen. None chooses for the data set and the device.
        minutes: how long the call may take. With `epochs` too, the shorter run is taken.
        size: the network's width and height, multiples of 32. None chooses by the size of the objects.
        batch: the images in one update.
        names: the classes in order, as a list or a file, in place of the source's.
        valid: the share of images to hold out, in place of the source's own split.
        seed: decides the initial weights, the order of the images and their augmentation.
        device: "auto", "cpu", "cuda" or "cuda:N".
        threads: how many CPU threads train. None takes those that the process may use.
        on_step: called with a `Step` after each iteration. If it raises, or on Ctrl-C, the run is saved
            before the exception goes on.
    """
    request = make_request(
        source,
        out,
        model=model,
        backbone=backbone,
        epochs=epochs,
        minutes=minutes,
        size=size,
        batch=batch,
        names=names,
        valid=valid,
        seed=seed,
        device=device,
        threads=threads,
    )
    check_on_step(on_step)
    job = Job(request, Ranks())
    with job.prepared():
        if not job.is_trained:
            run, _ = job.open_run()
            run.train(on_step)
        return job.finish()
