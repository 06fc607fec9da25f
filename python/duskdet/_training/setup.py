"""The check of a training set-up, which `duskdet check` reports and every run makes first."""

import contextlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from duskdet import _core
from duskdet._data.cfg_editor import CfgEditor
from duskdet._data.copies import fingerprint, report_leaks
from duskdet._data.faults import Faults
from duskdet._data.image_lists import UNREADABLE_IMAGE, ListedImage, read_labelled_list
from duskdet._data.image_store import ImageStore
from duskdet._data.statistics import Statistics
from duskdet._errors import CfgError, DataError, Error
from duskdet._evaluation.predictions import OnProgress
from duskdet._evaluation.scoring import MetricSettings
from duskdet._evaluation.validation import ValidationSet
from duskdet._image.pixels import Pixels
from duskdet._inference.model import load_model
from duskdet._io.datafile import DataFile
from duskdet._io.files import as_path
from duskdet._io.guard import OutputGuard
from duskdet._io.memory import machine_memory
from duskdet._io.ranks import Ranks
from duskdet._training.checkpoints import Checkpoints
from duskdet._training.options import Options
from duskdet._training.start import Start, find_start
from duskdet._warnings import warn

_IMAGES_AHEAD = 64
# Of the machine's memory. The rest is for the network, the steps in flight and other programs.
_CACHE_SHARE = 0.25
# The affine augmentation shows an image at up to about this many times the input size.
_AFFINE_MAGNIFICATION = 1.5


@dataclass(frozen=True)
class Setup:
    cfg: Path
    model: _core.Model
    config: _core.TrainingConfig
    start: Start
    checkpoints: Checkpoints
    names: list[str]
    images: list[ListedImage]
    """The training images that can be read."""
    statistics: Statistics
    validation: ValidationSet | None
    store: ImageStore
    """Holds the validation images that the check decoded, as far as they fit."""
    training_store: ImageStore
    """The same for the training images. It is `store` itself unless they are shrunk."""
    guard: OutputGuard
    """Keeps the charts and previews from replacing the run's files."""


def check_setup(
    options: Options, faults: Faults, ranks: Ranks, on_progress: OnProgress | None = None
) -> Setup | None:
    """Look at every file, going on past each fault. The result is None if one of them is an error."""
    cfg = as_path(options.cfg, "cfg")
    model = faults.attempt(_load_with_overrides, cfg, options)
    config = model and faults.attempt(_read_config, model, cfg)
    data = faults.attempt(DataFile, options.data)
    checkpoints = None if data is None else faults.attempt(Checkpoints, data, cfg, options)
    final = checkpoints.path("final") if checkpoints else None
    start = model and config and faults.attempt(find_start, options, model, config, final)
    if data is None:
        return None
    # A faulty cfg need not hide the faults of the labels.
    classes = (model and model.classes) or faults.attempt(data.integer, "classes")
    if not classes:
        return None
    names = faults.attempt(data.class_names, classes, cfg)
    listed = faults.attempt(lambda: read_labelled_list(data.file("train"), classes, faults)) or []
    validation = None
    if options.evaluate:
        validation = faults.attempt(ValidationSet, data, names or [""] * classes, MetricSettings(), faults)
    held_out = validation.listed if validation else []

    budget = options.cache_bytes
    if budget is None:
        budget = int(machine_memory() * _CACHE_SHARE / ranks.local_size)
    channels = model.channels if model else 3
    needed_size = _needed_size(model, config) if model and config else None
    store = training_store = ImageStore(channels, options.exif, ranks.threads, budget, needed_size)
    survey = _ImageSurvey(len(listed) + len(held_out), faults, on_progress)
    if needed_size:
        survey.decode(listed, training_store)
        # Scores are those of the images as they are.
        store = ImageStore(channels, options.exif, ranks.threads, training_store.free_bytes)
    survey.decode(held_out if needed_size else [*listed, *held_out], store)
    report_leaks(
        (one.image for one in listed),
        (one.image for one in held_out),
        survey.fingerprints,
        store.load,
        faults,
    )
    sizes = survey.sizes
    images = [one for one in listed if one.image in sizes]
    for key, group in (("train", listed), ("valid", held_out)):
        if any(len(one.boxes) for one in group) and not any(
            len(one.boxes) for one in group if one.image in sizes
        ):
            faults.add_error(DataError(f"{data.where(key)}: no labelled image of `{key}` can be read."))
    if faults.errors or not (model and config and start and checkpoints and names):
        return None

    statistics = Statistics(images, sizes, held_out, model, names)
    statistics.find_faults(config.max_boxes, faults)
    guard = OutputGuard(cfg, start.weights)
    guard.protect_data_set(data)
    return Setup(
        cfg,
        model,
        config,
        start,
        checkpoints,
        names,
        images,
        statistics,
        validation,
        store,
        training_store,
        guard,
    )


def _load_with_overrides(cfg: Path, options: Options) -> _core.Model:
    if options.iterations is None and options.batch is None:
        return load_model(cfg)
    editor = CfgEditor(cfg)
    # An edit may add lines, so faults are looked for while they still have the file's line numbers.
    _core.TrainingConfig(editor.model)
    if options.batch is not None:
        editor.set_batch(options.batch)
    if options.iterations is not None:
        editor.set_schedule(options.iterations)
    return editor.model


def _needed_size(model: _core.Model, config: _core.TrainingConfig) -> tuple[float, float] | None:
    """Darknet's augmentation gets the pixels as they are, so that its results do not change."""
    if not config.is_affine:
        return None
    magnification = _AFFINE_MAGNIFICATION * config.size_range
    return model.width * magnification, model.height * magnification


def _read_config(model: _core.Model, cfg: Path) -> _core.TrainingConfig:
    if not model.heads:
        raise CfgError(f"{cfg} has no [yolo], [region] or [Gaussian_yolo] layer, so it has no loss to train.")
    config = _core.TrainingConfig(model)
    for message in dict.fromkeys(config.warnings):
        warn(message)

    def where(key: str) -> str:
        return f"{cfg}:{model.net.line_of(key)}"

    if config.max_batches == 0:
        raise CfgError(
            f"{where('max_batches')}: [net] needs the length of the run, such as max_batches=6000."
        )
    if config.batch == 1:
        warn(
            f"{where('batch')}: batch=1 is the value for testing, and trains badly. "
            "Write batch=64 and subdivisions=8."
        )
    if config.batch != (written := model.net.integer("batch", 1)):
        warn(
            f"{where('batch')}: batch={written} is no multiple of `subdivisions`, so an iteration takes "
            f"{config.batch} images, as in Darknet. Write batch={config.batch}."
        )
    if config.burn_in > config.max_batches:
        warn(
            f"{where('burn_in')}: burn_in={config.burn_in} outlasts max_batches={config.max_batches}, so the "
            f"rate never reaches `learning_rate`. Write burn_in={config.max_batches // 10}."
        )
    return config


class _ImageSurvey:
    """The size and fingerprint of each image that can be read. Only decoding shows that one is cut off."""

    def __init__(self, total: int, faults: Faults, on_progress: OnProgress | None) -> None:
        self.sizes: dict[Path, tuple[int, int]] = {}
        self.fingerprints: dict[Path, int] = {}
        self._done, self._total, self._faults, self._on_progress = 0, total, faults, on_progress

    def decode(self, images: Sequence[ListedImage], store: ImageStore) -> None:
        mentions = Counter(one.image for one in images)
        with contextlib.closing(store.load_ahead(mentions, _IMAGES_AHEAD, self._note)) as loading:
            for count, pixels in zip(mentions.values(), loading, strict=True):
                if isinstance(pixels, Error):
                    self._faults.add(UNREADABLE_IMAGE, str(pixels))
                self._done += count
                if self._on_progress:
                    self._on_progress(self._done, self._total)

    def _note(self, path: Path, pixels: Pixels) -> None:
        self.sizes[path] = pixels.shape[1], pixels.shape[0]
        self.fingerprints[path] = fingerprint(pixels)
