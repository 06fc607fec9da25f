"""A training set as one network will see it: its class balance, its box sizes and the fit of the anchors."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from duskdet import _core
from duskdet._data.anchors import (
    anchors_in_use,
    fit_anchors,
    has_aligned_assignment,
    shape_iou,
    sizes_at_input,
)
from duskdet._data.faults import Fault, Faults
from duskdet._data.image_lists import ListedImage
from duskdet._errors import DataError
from duskdet._geometry import Floats

_POOR_IOU = 0.25
_SHARE_THAT_MAY_FIT_POORLY = 0.1
_PERCENTILES = (0, 5, 50, 95, 100)

_UNSEEN = Fault("Classes without a box in the training list", "The model will never find them.")
_TINY = Fault(
    "Images with boxes below one pixel at the network's size",
    "Training drops such boxes. Raise `width` and `height`, or cut the images into tiles.",
)


class Statistics:
    def __init__(
        self,
        train: Sequence[ListedImage],
        image_sizes: Mapping[Path, tuple[int, int]],
        valid: Sequence[ListedImage],
        model: _core.Model,
        names: Sequence[str],
    ) -> None:
        self._train, self._valid, self._model, self._names = train, valid, model, names
        counts = [len(one.boxes) for one in train]
        self._image_of_box = np.repeat(np.arange(len(train)), counts)
        extents = np.array([image_sizes[one.image] for one in train], np.float64)
        self._sizes = sizes_at_input(_all_boxes(train), extents[self._image_of_box], model)
        self._anchors = anchors_in_use(model)
        self._best_iou = shape_iou(self._sizes, self._anchors).max(axis=1)

    def find_faults(self, max_boxes: int, faults: Faults) -> None:
        """`max_boxes` is the cfg's `max`."""
        for name, count in zip(self._names, self._class_counts(self._train), strict=True):
            if count == 0:
                faults.add(_UNSEEN, name)
        largest = max(len(one.boxes) for one in self._train)
        crowded = Fault(
            f"Images with more boxes than the cfg's limit of {max_boxes}",
            f"Each step would train on only {max_boxes} of them. Write max={largest} in the last head.",
        )
        for one in self._train:
            if len(one.boxes) > max_boxes:
                faults.add(crowded, f"{one.image} has {len(one.boxes):,}")
        for index in np.unique(self._image_of_box[self._sizes.min(axis=1) < 1]).tolist():
            faults.add(_TINY, str(self._train[index].image))
        if not has_aligned_assignment(self._model):
            self._find_misfits(faults)

    def _find_misfits(self, faults: Faults) -> None:
        poor = np.flatnonzero(self._best_iou < _POOR_IOU).tolist()
        if len(poor) > _SHARE_THAT_MAY_FIT_POORLY * len(self._best_iou):
            misfit = Fault(
                f"Boxes whose IoU with every anchor is below {_POOR_IOU}",
                "`duskdet detector calc_anchors` fits anchors to the set.",
            )
            for row in poor:
                width, height = self._sizes[row]
                faults.add(
                    misfit,
                    f"{width:.0f}x{height:.0f} pixels, in {self._train[int(self._image_of_box[row])].image}",
                )

    def summary(self) -> str:
        lists = (("training", self._train), ("validation", self._valid))
        return "; ".join(_describe(purpose, images) for purpose, images in lists if images)

    def tables(self) -> str:
        width = max(len("class"), *map(len, self._names))
        counts = zip(
            self._names, self._class_counts(self._train), self._class_counts(self._valid), strict=True
        )
        lines = [f" id  {'class':{width}}  training boxes   share  validation boxes"]
        lines += (
            f"{k:3}  {name:{width}}  {train:14,}  {train / len(self._sizes):6.1%}  {valid:16,}"
            for k, (name, train, valid) in enumerate(counts)
        )
        lines += ["", f"Box sizes in pixels, at the network's {self._model.width}x{self._model.height}:"]
        lines.append(f"{'':8}{'least':>8}{'5%':>8}{'median':>8}{'95%':>8}{'most':>8}")
        for side, row in zip(
            ("width", "height"), np.percentile(self._sizes, _PERCENTILES, axis=0).T, strict=True
        ):
            lines.append(f"  {side:6}" + "".join(f"{value:8.1f}" for value in row))
        lines += [
            "",
            f"Anchors: the best has a mean IoU of {self._best_iou.mean():.1%} with a box"
            f"{self._gain_from_fitting()}.",
        ]
        return "\n".join(lines)

    def _gain_from_fitting(self) -> str:
        try:
            fitted = fit_anchors(self._sizes, len(self._anchors))
        except DataError:
            return ""
        return f"; fitted anchors would have {shape_iou(self._sizes, fitted).max(axis=1).mean():.1%}"

    def _class_counts(self, images: Sequence[ListedImage]) -> list[int]:
        class_ids = _all_boxes(images)[:, 0].astype(np.int64)
        return [int(count) for count in np.bincount(class_ids, minlength=len(self._names))]


def _all_boxes(images: Sequence[ListedImage]) -> Floats:
    return np.concatenate([np.zeros((0, 5)), *(one.boxes for one in images)])


def _describe(purpose: str, images: Sequence[ListedImage]) -> str:
    backgrounds = sum(len(one.boxes) == 0 for one in images)
    extras = {
        "background" if backgrounds == 1 else "backgrounds": backgrounds,
        "listed again": len(images) - len({one.image for one in images}),
    }
    among = ", ".join(f"{count:,} {what}" for what, count in extras.items() if count)
    boxes = sum(len(one.boxes) for one in images)
    return f"{len(images):,} {purpose} images{f' ({among})' if among else ''} with {boxes:,} boxes"
