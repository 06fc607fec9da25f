"""Divides the images into a training and a validation set. What the source states wins over any guess."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from duskdet._data.copies import content_keys
from duskdet._data.faults import Fault, Faults
from duskdet._data.source.annotations import Annotation, Reason
from duskdet._data.source.lists import StatedSplit
from duskdet._data.source.words import TEST, TRAIN, VALID, shared_depth, split_named_in

DEFAULT_VALID_FRACTION = 0.2
# Not the seed of training, so that runs with different seeds are scored on the same images.
_SEED = 0

# Roboflow names each augmented copy of photo.jpg so.
_AUGMENTED = re.compile(r"(.+)\.rf\.[0-9a-f]{32}")

_IN_TEST = Reason("in the test set", "They are kept from training and validation, for a final test.")
_UNLISTED = Reason("in no part of the stated split", "Add them to a part to use them.")
_EMPTY_PART = Reason("in a validation set without a box", "Label them to use them.")
_IN_BOTH = Fault(
    "Images that are stated for both training and validation", "They are used for validation only."
)
_UNUSABLE = Fault(
    "Stated splits that cannot be used", "Training and validation each need labelled images of their own."
)
_DISAGREE = Fault(
    "Stated splits that disagree", "Give the file that you mean as the source, or remove the other."
)
_REPLACED = Fault("Stated splits that --valid replaces", "Without it, the source's own split is kept.")


@dataclass(frozen=True)
class Split:
    train: list[Annotation]
    valid: list[Annotation]
    origin: str


def divide(
    annotations: Sequence[Annotation],
    ranked: Sequence[Sequence[StatedSplit]],
    fraction: float | None,
    faults: Faults,
) -> Split:
    """`ranked` holds the stated splits by kind, the most binding first."""
    with_boxes = {one.image for one in annotations if one.kept_shapes}
    stated = [split for kind in ranked for split in _join_disjoint(kind)]
    usable = []
    for split in stated:
        if not (problem := _problem(split, with_boxes)):
            usable.append(split)
        elif split.parts[VALID] and (split.parts[TRAIN] or split.images < with_boxes):
            faults.add(_UNUSABLE, f"{split.origin}: {problem}")
    for other in usable[1:]:
        _compare(usable[0], other, with_boxes, faults)

    guessed = (split for split in _folder_splits(annotations) if not _problem(split, with_boxes))
    if chosen := next(chain(usable, guessed), None):
        result = _apply(chosen, annotations, with_boxes, faults)
        if fraction is None:
            return result
        faults.add(_REPLACED, chosen.origin)
    elif listed := next((split for split in stated if split.parts[TRAIN] & with_boxes), None):
        # A training set alone still says which images are meant.
        for one in annotations:
            if one.image not in listed.parts[TRAIN]:
                one.leave_out(_reason_outside(listed, one), f"{one.image}, by {listed.origin}")
    return _hold_out([one for one in annotations if not one.left_out], fraction or DEFAULT_VALID_FRACTION)


def _join_disjoint(splits: Sequence[StatedSplit]) -> list[StatedSplit]:
    """Statements about different images, such as VOC2007's and VOC2012's, add up to one."""
    joined, covered, origins, others = StatedSplit(""), set[Path](), [], []
    for split in splits:
        if not covered.isdisjoint(images := split.images):
            others.append(split)
        elif images:
            covered |= images
            origins.append(split.origin)
            for name, part in split.parts.items():
                joined.parts[name] |= part
    joined.origin = "; ".join(origins[:3]) + (f" and {len(origins) - 3:,} more" if origins[3:] else "")
    return [joined, *others] if origins else []


def _validation_part(split: StatedSplit, with_boxes: set[Path]) -> set[Path]:
    """The test set serves where there is no other."""
    return split.parts[VALID if split.parts[VALID] & with_boxes else TEST]


def _problem(split: StatedSplit, with_boxes: set[Path]) -> str:
    valid = _validation_part(split, with_boxes)
    if not valid & with_boxes:
        return "no validation image has a box"
    if not ((split.parts[TRAIN] or with_boxes - split.parts[TEST]) - valid) & with_boxes:
        return "every training image is for validation too, or has no box"
    return ""


def _compare(used: StatedSplit, other: StatedSplit, with_boxes: set[Path], faults: Faults) -> None:
    ours, theirs = _validation_part(used, with_boxes), _validation_part(other, with_boxes)
    if differing := (ours ^ theirs) & used.images & other.images:
        faults.add(_DISAGREE, f"{used.origin} is used, not {other.origin}. They differ on {min(differing)}")


def _reason_outside(split: StatedSplit, annotation: Annotation) -> Reason:
    image = annotation.image
    return (
        _IN_TEST if image in split.parts[TEST] else _EMPTY_PART if image in split.parts[VALID] else _UNLISTED
    )


def _apply(
    split: StatedSplit, annotations: Sequence[Annotation], with_boxes: set[Path], faults: Faults
) -> Split:
    result, valid = Split([], [], f"from {split.origin}"), _validation_part(split, with_boxes)
    # Where only the validation set is stated, the rest is for training.
    train = split.parts[TRAIN] or {one.image for one in annotations} - split.images
    for one in annotations:
        if one.image in valid:
            result.valid.append(one)
            if one.image in train:
                faults.add(_IN_BOTH, f"{one.image}, in {split.origin}")
        elif one.image in train:
            result.train.append(one)
        else:
            one.leave_out(_reason_outside(split, one), f"{one.image}, by {split.origin}")
    return result


def _folder_splits(annotations: Sequence[Annotation]) -> Iterator[StatedSplit]:
    """Guesses from the names of the images' folders, and then from those of the label files'."""
    getters: list[Callable[[Annotation], Path]] = [lambda one: one.image, lambda one: one.file or one.image]
    for path_of in getters:
        folders = [path_of(one).parts[:-1] for one in annotations]
        # A folder that holds them all, such as training_data/, tells none apart.
        shared = shared_depth(folders)
        named = {folder for folder in set(folders) if any(map(split_named_in, folder[shared:]))}
        if len(named) > 1:
            shared = shared_depth(named)
        split, names = StatedSplit(""), {}
        for one, folder in zip(annotations, folders, strict=True):
            name = next(filter(split_named_in, folder[shared:]), "") if folder in named else ""
            split.parts[split_named_in(name) or TRAIN].add(one.image)
            if one.kept_shapes and name:
                names[split_named_in(name)] = name
        if TRAIN in names and (held_out := names.get(VALID) or names.get(TEST)):
            split.origin = f"the names of the folders {names[TRAIN]} and {held_out}"
            yield split


def _hold_out(annotations: Sequence[Annotation], fraction: float) -> Split:
    """A seeded choice. Copies of one image stay on one side, unless the set is mostly copies."""
    count = len(annotations)
    wanted = max(1, min(count - 1, round(count * fraction)))
    order = np.argsort(np.random.default_rng(_SEED).permutation(count))
    shuffled = [annotations[k] for k in order.tolist()]
    contents = content_keys(one.image for one in annotations)
    copies = defaultdict(list)
    for one in shuffled:
        augmented = _AUGMENTED.fullmatch(one.image.stem)
        copies[augmented[1] if augmented else contents[one.image]].append(one)
    valid = _take(list(copies.values()), wanted)
    note = "; copies of one photograph stay on one side" if valid and len(copies) < count else ""
    valid = valid or _take([[one] for one in shuffled], wanted)
    return Split(
        [one for one in annotations if one not in valid],
        [one for one in annotations if one in valid],
        f"{len(valid) / count:.0%} of the images held out at random, with seed {_SEED}{note}",
    )


def _take(groups: list[list[Annotation]], wanted: int) -> set[Annotation]:
    """The first groups that come near to `wanted` images, so that each side has a box. Empty if none do."""
    with_boxes = [group for group in groups if any(one.kept_shapes for one in group)]
    if len(with_boxes) < 2 or max(map(len, groups)) > sum(map(len, groups)) / 2:
        return set()
    first = min(with_boxes, key=lambda group: max(len(group), wanted))
    spared = next(group for group in reversed(with_boxes) if group is not first)
    taken = set(first)
    for group in groups:
        if len(taken) + len(group) / 2 < wanted and group is not spared:
            taken.update(group)
    return taken
