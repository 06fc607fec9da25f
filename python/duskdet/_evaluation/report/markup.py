"""HTML and SVG as a tree. A string only ever becomes text or an attribute's value, never markup."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias
from xml.etree.ElementTree import Element

from duskdet._io.terminal import escape_controls

Child: TypeAlias = Element | str | None


def tag(name: str, /, *children: Child, **attributes: str | float) -> Element:
    """`tag("td.number", "3")` has the class `number`. An underscore in an attribute's name is a hyphen."""
    name, *classes = name.split(".")
    element = Element(name, {"class": " ".join(classes)} if classes else {})
    for key, value in attributes.items():
        element.set(
            key.replace("_", "-"), escape_controls(value) if isinstance(value, str) else f"{value:.5g}"
        )
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + escape_controls(child)
        elif child:
            element.text = (element.text or "") + escape_controls(child)
    return element


def name_of(text: str, whole: str = "") -> Element:
    """A user's text, which may be long or run from right to left. If it is cut, pointing at it shows all."""
    return tag("bdi.name", text, title=whole or text)


def percent(value: float | None) -> str:
    return "–" if value is None else f"{100 * value:.1f}"


def bar(share: float | None, text: str, kind: str = "plain") -> Element:
    fill = tag("span", style=f"width:{100 * (share or 0):.1f}%")
    return tag(f"span.bar.{kind}", tag("span.track", fill), tag("span.value", text))


def table(headings: Sequence[str], rows: Iterable[Sequence[Child]]) -> Element:
    head = tag("thead", tag("tr", *(tag("th", heading, scope="col") for heading in headings)))
    body = [
        tag("tr", tag("th", first, scope="row"), *(tag("td", cell) for cell in rest)) for first, *rest in rows
    ]
    return tag("div.scroll", tag("table", head, tag("tbody", *body)))


def card(title: str, *children: Child) -> Element:
    return tag("div.card", tag("h3", title), *children)


def note(*children: Child) -> Element:
    return tag("p.note", *children)
