"""The report's confusion matrix."""

from collections import Counter
from xml.etree.ElementTree import Element

from duskdet._evaluation.report.content import Content
from duskdet._evaluation.report.markup import Child, card, name_of, note, table, tag

_FEW_CLASSES, _MAX_CLASSES = 8, 20
_MAX_PAIRS = 10
_OTHERS = -1
"""Stands for all classes that the matrix has no room for."""


def confusion_section(content: Content) -> Element:
    names = [one.name for one in content.classes]
    pairs = [
        (names[cell.truth], names[cell.predicted], cell.count)
        for cell in sorted(content.confusion, key=lambda cell: -cell.count)
        if cell.truth is not None and cell.predicted is not None and cell.truth != cell.predicted
    ]
    rows: list[list[Child]] = [
        [name_of(truth), name_of(named), f"{count:,}"] for truth, named, count in pairs[:_MAX_PAIRS]
    ]
    mistakes = (
        card("Commonest confusions", table(["Labelled", "Predicted", "Objects"], rows)) if rows else None
    )
    return tag("div.beside", _matrix(content), mistakes)


def _kind_of(truth: int | None, predicted: int | None) -> str:
    if predicted is None:
        return "missed"
    if truth != predicted:
        return "false"
    # The cell of the other classes mixes right names and wrong ones.
    return "ignored" if truth == _OTHERS else "right"


def _matrix(content: Content) -> Element:
    present = [one for one in content.classes if one.objects or one.detections]
    confused = Counter[int | None]()
    for cell in content.confusion:
        if cell.truth != cell.predicted and None not in (cell.truth, cell.predicted):
            confused.update({cell.truth: cell.count, cell.predicted: cell.count})
    worst = sorted(present, key=lambda one: (-confused[one.id], -one.errors))[:_MAX_CLASSES]
    shown = {one.id: one.name for one in sorted(worst, key=lambda one: one.id)}
    lumped = [_OTHERS] if len(shown) < len(present) else []
    counts = Counter[tuple[int | None, int | None]]()
    for cell in content.confusion:
        truth, predicted = (k if k is None or k in shown else _OTHERS for k in (cell.truth, cell.predicted))
        counts[truth, predicted] += cell.count
    order = [*shown, *lumped, None]

    def heading(class_id: int | None, unmatched: str, scope: str) -> Element:
        if class_id is None or class_id == _OTHERS:
            return tag("th", tag("i.name", unmatched if class_id is None else "(others)"), scope=scope)
        return tag("th", name_of(shown[class_id]), scope=scope)

    def entry(truth: int | None, predicted: int | None) -> Element:
        if not (count := counts[truth, predicted]):
            return tag("td")
        total = sum(counts[k, predicted] if truth is None else counts[truth, k] for k in order)
        return tag(f"td.{_kind_of(truth, predicted)}", f"{count:,}", style=f"--share:{count / total:.2f}")

    rows = [tag("tr", tag("td.corner"), *(heading(k, "(missed)", "col") for k in order))]
    rows += [
        tag("tr", heading(truth, "(no object)", "row"), *(entry(truth, k) for k in order)) for truth in order
    ]
    return card(
        "Confusion matrix",
        tag("div.scroll", tag("table.matrix.few" if len(shown) <= _FEW_CLASSES else "table.matrix", *rows)),
        note(
            "Rows are labelled classes, and columns are predicted ones. The last column counts missed "
            "objects, and the last row counts boxes that match no object. A stronger shade is a larger share "
            "of its row, or in the last row of its column.",
            f" These are the {len(shown)} most confused of {len(present):,} classes, and report.json has all."
            if lumped
            else None,
        ),
    )
