"""The report's HTML page. It has no script and loads nothing, so it can be mailed or opened anywhere."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, tostring

from duskdet._evaluation.metrics import coco
from duskdet._evaluation.report.charts import COLOURS, Line, line_chart, linear_axis, loss_axis
from duskdet._evaluation.report.confusion import confusion_section
from duskdet._evaluation.report.content import FORMAT, ClassRow, Content, TrainingCurves
from duskdet._evaluation.report.gallery import gallery_section
from duskdet._evaluation.report.markup import Child, bar, card, name_of, note, percent, table, tag
from duskdet._io.wording import plural

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_OPEN_CLASS_ROWS = 15
_MAX_CURVES = 100
_FALSE_POSITIVES = {
    "background": ("Background", "No label is there. Look for objects that nobody labelled."),
    "poor_box": ("Poor box", "The class is right, but the box overlaps its object too little."),
    "wrong_class": ("Wrong class", "The box is on an object of another class."),
    "duplicate": ("Duplicate", "The object has a better box already. A lower NMS threshold removes some."),
}
_FALSE_NEGATIVES = {
    "undetected": ("Undetected", "No box fits, at any score. Small ones may need a larger input."),
    "low_score": ("Low score", "A box fits, but its score is under the threshold."),
    "poor_box": ("Poor box", "A box of its class is near, but overlaps it too little."),
    "wrong_class": ("Wrong class", "It was found under another name."),
}
_SIZES = {"small": "Small: up to 32²", "medium": "Medium: 32² to 96²", "large": "Large: from 96²"}


def render_page(content: Content, pictures: Sequence[bytes | None]) -> str:
    """`pictures` has a JPEG file for each of the worst images."""
    title = str(Path(*Path(content.conditions.weights).absolute().parts[-2:]))
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="generator", content=FORMAT),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{title}: duskdet report"),
        tag("style", Path(__file__).with_name("style.css").read_text("utf-8")),
    )
    sections = {
        "Errors": _errors(content),
        "Threshold": _curves(content),
        "Classes": _classes(content),
        "Confusion": confusion_section(content),
        "Worst images": gallery_section(content, pictures),
        **({"Training": _training(content.training)} if content.training else {}),
        "Method": _method(content),
    }
    anchors = {name: name.lower().replace(" ", "-") for name in sections}
    objects, classes = plural(content.totals.objects, "object"), plural(len(content.classes), "class")
    header = tag(
        "header",
        tag("h1", tag("bdi", title)),
        note(f"{plural(len(content.images), 'validation image')} with {objects}, {classes}"),
        _headline(content),
        tag("nav", *(tag("a", name, href=f"#{anchor}") for name, anchor in anchors.items())),
    )
    main = tag(
        "main", *(tag("section", tag("h2", name), sections[name], id=anchors[name]) for name in sections)
    )
    page = tag("html", head, tag("body", header, main), lang="en")
    return f"<!DOCTYPE html>\n{tostring(page, encoding='unicode', method='html')}\n"


def _threshold(value: float | None) -> str:
    return "–" if value is None else f"{value:.2f}"


def _headline(content: Content) -> Element:
    totals, at = content.totals, f"% at {content.threshold:.2f}"
    tiles = [
        ("AP", percent(content.coco["AP"]), "% at IoU 0.5–0.95"),
        ("AP50", percent(content.coco["AP50"]), "% at IoU 0.5"),
        ("Best threshold", _threshold(content.best_threshold), "for F1"),
        ("Precision", percent(totals.precision), at),
        ("Recall", percent(totals.recall), at),
        ("F1", percent(totals.f1), at),
    ]
    if content.darknet_map is not None:
        tiles.insert(
            0, ("Darknet mAP", percent(content.darknet_map), f"% at IoU {content.conditions.match_iou:g}")
        )
    return tag(
        "dl.tiles",
        *(tag("div", tag("dt", name), tag("dd", value), tag("dd.note", unit)) for name, value, unit in tiles),
    )


def _errors(content: Content) -> Element:
    totals = content.totals
    largest = max(*content.false_positives.values(), *content.false_negatives.values(), 1)

    def causes(counts: dict[str, int], texts: dict[str, tuple[str, str]], kind: str) -> Element:
        rows = [
            [
                tag("span.cause", texts[cause][0], tag("small", texts[cause][1])),
                bar(count / largest, f"{count:,}", kind),
            ]
            for cause, count in sorted(counts.items(), key=lambda item: -item[1])
        ]
        return table(["Cause", "Count"], rows)

    summary = (
        f"Above a score of {content.threshold:.2f}, the model finds {totals.true_positives:,} of "
        f"{plural(totals.objects, 'object')} and gives {plural(totals.false_positives, 'false positive')}."
    )
    if content.best_threshold is None:
        summary = (
            "The model finds no object at any threshold from 0.01 up. Check that it has finished training, "
            f"and that its classes are those of the labels. Errors are counted at {content.threshold:.2f}."
        )
    return tag(
        "div",
        tag("p", summary),
        tag(
            "div.columns",
            card(
                plural(totals.false_negatives, "missed object"),
                causes(content.false_negatives, _FALSE_NEGATIVES, "missed"),
            ),
            card(
                plural(totals.false_positives, "false positive"),
                causes(content.false_positives, _FALSE_POSITIVES, "false"),
            ),
        ),
    )


def _weakest_first(content: Content) -> list[ClassRow]:
    return sorted((one for one in content.classes if one.objects), key=lambda one: (one.ap, -one.objects))


def _curves(content: Content) -> Element:
    curves, best = content.by_threshold, content.best_threshold
    by_threshold = line_chart(
        linear_axis("Score threshold"),
        linear_axis("Share"),
        [
            Line("Precision", curves.threshold, curves.precision, 0),
            Line("Recall", curves.threshold, curves.recall, 1),
            Line("F1", curves.threshold, curves.f1, 2),
        ],
        None if best is None else (best, f"best {best:.2f}"),
    )
    flag = f"--threshold {content.threshold:.2f}"
    commonest = sorted(_weakest_first(content), key=lambda one: -one.objects)[:_MAX_CURVES]
    lines = [
        Line(one.name, coco.RECALLS.tolist(), one.precision_by_recall, place if place < COLOURS else None)
        for place, one in enumerate(commonest)
    ]
    return tag(
        "div.columns",
        card(
            "Precision, recall and F1 against the threshold",
            by_threshold,
            None if best is None else note("To detect at the best F1, pass ", tag("code", flag), "."),
        ),
        card(
            "Precision against recall, at IoU 0.5",
            line_chart(linear_axis("Recall"), linear_axis("Precision"), lines),
            note(f"The {COLOURS} commonest classes are in colour.") if len(lines) > COLOURS else None,
        ),
    )


def _classes(content: Content) -> Element:
    darknet = content.darknet_map is not None
    headings = ["Class", "Objects", "AP %", "AP50 %", *["Darknet AP %"] * darknet, "Precision %", "Recall %"]
    headings += ["Missed", "False positives", "Best threshold"]
    # A class without objects has no AP, but it may still have false positives.
    unlabelled = [one for one in content.classes if not one.objects]
    rows: list[list[Child]] = [
        [
            name_of(one.name),
            f"{one.objects:,}",
            bar(one.ap, percent(one.ap)),
            *map(percent, [one.ap50, *[one.darknet_ap] * darknet, one.precision, one.recall]),
            f"{one.false_negatives:,}",
            f"{one.false_positives:,}",
            _threshold(one.best_threshold),
        ]
        for one in _weakest_first(content) + sorted(unlabelled, key=lambda one: -one.false_positives)
    ]
    sizes: list[list[Child]] = [
        [_SIZES[one.name], f"{one.objects:,}", bar(one.ap, percent(one.ap)), percent(one.recall)]
        for one in content.sizes
    ]
    return tag(
        "div.stack",
        card(
            "By class, weakest first",
            tag("div.long" if len(rows) > _OPEN_CLASS_ROWS else "div", table(headings, rows)),
            note(f"{len(unlabelled):,} of the classes have no labelled object, and come last.")
            if unlabelled
            else None,
        ),
        card("By size", table(["Area in the image's pixels", "Objects", "AP %", "Recall %"], sizes)),
    )


def _training(curves: TrainingCurves) -> Element:
    loss, rate, score = curves.average_loss, curves.learning_rate, curves.map50
    x = linear_axis("Iteration", max([*loss.iteration, *rate.iteration, *score.iteration, 1]), min_step=1)
    cards = []
    if loss.value:
        cards.append(
            card(
                "Average loss",
                line_chart(x, loss_axis("Loss", loss.value), [Line("", loss.iteration, loss.value)]),
            )
        )
    if score.value:
        line = Line("", score.iteration, score.value, 2, dots=len(score.value) < 50)
        cards.append(card("Validation mAP at IoU 0.5", line_chart(x, linear_axis("mAP"), [line])))
    if rate.value:
        line = Line("", rate.iteration, rate.value, 1)
        cards.append(card("Learning rate", line_chart(x, linear_axis("Rate", max(rate.value)), [line])))
    return tag("div", tag("div.columns.narrow", *cards), note("From ", tag("bdi", curves.file), "."))


def _method(content: Content) -> Element:
    conditions = content.conditions
    fitted = "letterboxed" if conditions.letterbox else "stretched"
    facts = {
        "Data": conditions.data,
        "Network": conditions.cfg,
        "Weights": conditions.weights,
        "Input": f"{conditions.width}×{conditions.height}, {fitted}, in {conditions.precision}",
        "Boxes": f"Those with a score above {conditions.score_floor:g}, after NMS at {conditions.nms:g}",
        "A match": f"The same class, and an IoU above {conditions.match_iou:g}",
        "COCO, in %": ", ".join(f"{name} {percent(value)}" for name, value in content.coco.items()),
    }
    if content.fddb:
        rates = (f"{percent(rate)} at {name.removeprefix('rate@')}" for name, rate in content.fddb.items())
        facts["FDDB, in %"] = f"{', '.join(rates)} false positives"
    return tag(
        "div.card",
        tag(
            "dl.facts", *(part for name, text in facts.items() for part in (tag("dt", name), tag("dd", text)))
        ),
        note(
            "The best threshold was chosen on these images, so expect a slightly lower F1 on new ones. "
            "AP and AP50 follow COCO's rules",
            ", and come from a second pass that keeps more boxes, as COCO's figures usually do. "
            if conditions.metric == "coco"
            else ". With --metric coco, which keeps more boxes, they differ a little. ",
            "All figures are also in report.json.",
        ),
    )
