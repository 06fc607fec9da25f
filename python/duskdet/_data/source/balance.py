"""Accounts for every image, label file and box of a source: each is used, or left out for one reason."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from duskdet._data.faults import Fault, Faults
from duskdet._data.labels import NO_LABEL_FILE
from duskdet._data.source.annotations import Labels, Reason, kept
from duskdet._data.source.boxes import describe
from duskdet._data.source.inventory import Source, is_image
from duskdet._io.paths import label_candidates

UNLABELLED = Reason("without labels", is_loss=False)
_EMPTY = Reason("without an entry for an image", "If they should have some, export them again.")


@dataclass(frozen=True)
class Tally:
    used: int
    left_out: dict[str, int]
    """By reason, the commonest first."""

    @classmethod
    def of(cls, reasons: Iterable[Reason | None]) -> "Tally":
        counts = Counter(reason and reason.text for reason in reasons)
        return cls(counts[None], {text: count for text, count in counts.most_common() if text})

    @property
    def found(self) -> int:
        return self.used + sum(self.left_out.values())

    def __str__(self) -> str:
        reasons = "; ".join(f"{count:,} {text}" for text, count in self.left_out.items())
        return f"{self.found:,} found, {self.used:,} used" + (reasons and f", left out: {reasons}")


@dataclass(frozen=True)
class Balance:
    images: Tally
    label_files: Tally
    boxes: Tally
    """Of the label files that were read."""
    outlines: int
    """The used boxes that were polygons, ellipses, masks or rotated boxes."""

    def lines(self) -> list[str]:
        lines = [f"images: {self.images}", f"label files: {self.label_files}", f"boxes: {self.boxes}"]
        if self.outlines:
            lines.append(f"note: {self.outlines:,} polygons or other outlines became the boxes around them")
        return lines


def strike_balance(source: Source, labels: Labels, unread: Mapping[Path, Reason]) -> Balance:
    """`unread` are the label files that no reader saw."""
    images: dict[Path, Reason | None] = dict.fromkeys(source.images, UNLABELLED)
    files: dict[Path, Reason | None] = {**dict.fromkeys(labels.files, _EMPTY), **unread}
    stems_aside = {path.stem for path in source.set_aside if is_image(path)}
    for path, reason in source.set_aside.items():
        if path.stem in stems_aside:
            (images if is_image(path) else files)[path] = reason
    # An image's own fate says more than that of a rival annotation, and what any annotation uses is used.
    for one in sorted(labels.annotations, key=lambda one: (one.left_out is None, not one.is_superseded)):
        if one.file:
            files[one.file] = one.left_out
        images |= dict.fromkeys(one.match.images if one.match else (), one.left_out)
    return Balance(
        Tally.of(images.values()),
        Tally.of(files.values()),
        Tally.of(one.left_out or shape.left_out for one in labels.annotations for shape in one.shapes),
        sum(shape.is_outline for one in kept(labels.annotations) for shape in one.kept_shapes),
    )


def warn_of_losses(
    source: Source, labels: Labels, unread: Mapping[Path, Reason], details: Mapping[Path, str], faults: Faults
) -> None:
    def add(what: str, reason: Reason, example: str) -> None:
        if reason.is_loss:
            faults.add(Fault(f"{what} left out, {reason.text}", reason.remedy), example)

    for path, reason in source.set_aside.items():
        if is_image(path):
            add("Images", reason, str(path))
    for path, reason in unread.items():
        add("Label files", reason, details.get(path, str(path)))
    with_entries = {one.file for one in labels.annotations}
    for path in labels.files:
        if path not in with_entries:
            add("Label files", _EMPTY, str(path))
    for one in labels.annotations:
        if one.left_out:
            add("Labels" if one.file else "Images", one.left_out, one.detail)
        elif one.file is None:
            faults.add(NO_LABEL_FILE, f"tried {', '.join(map(str, label_candidates(one.image)))}")
        for shape in () if one.left_out else one.shapes:
            if shape.left_out:
                add("Boxes", shape.left_out, f"{one.where}: {describe(shape)}")
