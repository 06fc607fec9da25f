"""`Detections`: the objects found in one image."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeAlias, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from duskdet import _core
from duskdet._errors import ArgumentError, Error
from duskdet._image.loading import ImageLike, is_pil_image, load_image
from duskdet._image.pixels import ChannelOrder, Pixels

if TYPE_CHECKING:
    import PIL.Image

Value = TypeVar("Value")
Rows: TypeAlias = NDArray[np.void]
"""The engine's boxes for one image: centre and size as fractions of it, not clipped. See `_core.Engine`."""


def is_hidden(class_name: str) -> bool:
    """As in Darknet, a class whose name starts with `dont_show` is detected but never drawn."""
    return class_name.startswith("dont_show")


class _Lazy(Generic[Value]):
    """`functools.cached_property` without the lock that it takes before Python 3.12, which is slow."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, owner: object, _: object = None) -> Value:
        if owner is None:
            return self  # type: ignore[return-value]
        value: Value = owner.__dict__.setdefault(self._compute.__name__, self._compute(owner))
        return value


class Detection(NamedTuple):
    """One box with one class."""

    class_id: int
    class_name: str
    confidence: float
    xyxy: tuple[float, float, float, float]


class Detections:
    """The objects found in one image: one row per box and class, best first.

    >>> found = detector.detect("dog.jpg")
    >>> for one in found[found.confidence > 0.5]:
    ...     print(one.class_name, one.confidence, one.xyxy)
    """

    def __init__(
        self,
        rows: Rows,
        image_size: tuple[int, int],
        names: Sequence[str],
        channel_order: ChannelOrder = "bgr",
        exif: bool = True,
    ) -> None:
        # A call on a GPU takes a fraction of a millisecond, so the fields are worked out only when read.
        self._rows = rows
        self._names = names
        self._channel_order = channel_order
        self._exif = exif
        self.image_size = image_size
        """The (width, height) of the upright image."""

    @_Lazy
    def xyxy(self) -> NDArray[np.float32]:
        """N×4 left, top, right and bottom edges in pixels, clipped to the image."""
        return _core.edges(self._rows, *self.image_size, True)

    @_Lazy
    def confidence(self) -> NDArray[np.float32]:
        """N scores from 0 to 1."""
        return self._rows["score"].copy()

    @_Lazy
    def class_id(self) -> NDArray[np.int64]:
        return self._rows["class_id"].astype(np.int64)

    @_Lazy
    def class_name(self) -> NDArray[np.str_]:
        return np.array([self._names[index] for index in self.class_id.tolist()], np.str_)

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[Detection]:
        return (
            Detection(index, self._names[index], score, tuple(box)) for index, score, box in self._plain()
        )

    def _plain(self) -> Iterable[tuple[int, float, Any]]:
        if not len(self._rows):
            return ()
        return zip(self.class_id.tolist(), self.confidence.tolist(), self.xyxy.tolist(), strict=True)

    @overload
    def __getitem__(self, which: int | np.integer[Any]) -> Detection: ...
    @overload
    def __getitem__(self, which: slice | Sequence[int] | NDArray[Any]) -> Detections: ...
    def __getitem__(self, which: Any) -> Detection | Detections:
        """One `Detection` for a number; `Detections` for a slice, a mask or a list of numbers."""
        if isinstance(which, int | np.integer):
            return next(iter(self[[int(which)]]))
        if isinstance(which, str) or not (isinstance(which, slice) or np.ndim(which) == 1):
            raise ArgumentError(
                f"Detections take a number, a slice, a list of numbers or a mask, not {which!r}. "
                'To pick a class, write found[found.class_name == "dog"].'
            )
        which = list(which) if isinstance(which, tuple) else which
        chosen = Detections(self._rows[which], self.image_size, self._names, self._channel_order, self._exif)
        # Keep what the caller has changed in place, such as boxes moved into another frame of reference.
        for field in {"xyxy", "confidence", "class_id"}.intersection(vars(self)):
            setattr(chosen, field, getattr(self, field)[which].copy())
        return chosen

    def __repr__(self) -> str:
        shown = [f"{one.class_name} {one.confidence:.0%}" for one in self[:8]] + ["..."] * (len(self) > 8)
        return f"<duskdet.Detections: {', '.join(shown) or 'none'}>"

    def to_json(self) -> str:
        """A JSON array with `class_id`, `class_name`, `confidence` and `xyxy` for each row."""
        # Digits beyond these are below what float32 and a pixel can mean.
        rows = [
            f'{{"class_id": {index}, "class_name": {json.dumps(self._names[index])}, '
            f'"confidence": {score:.6f}, "xyxy": [{left:.2f}, {top:.2f}, {right:.2f}, {bottom:.2f}]}}'
            for index, score, (left, top, right, bottom) in self._plain()
        ]
        return f"[{', '.join(rows)}]"

    def to_supervision(self) -> Any:
        """The same rows as a `supervision.Detections`, for that package's trackers and annotators."""
        try:
            import supervision
        except ImportError as fault:
            raise Error(
                f"to_supervision needs the supervision package: pip install supervision ({fault})"
            ) from None
        return supervision.Detections(
            xyxy=self.xyxy.copy(),
            confidence=self.confidence.copy(),
            class_id=self.class_id.copy(),
            data={"class_name": self.class_name.copy()},
        )

    @overload
    def draw(self, image: PIL.Image.Image) -> PIL.Image.Image: ...
    @overload
    def draw(self, image: ImageLike, *, channel_order: ChannelOrder | None = None) -> Any: ...
    def draw(
        self, image: ImageLike, *, channel_order: ChannelOrder | None = None
    ) -> Pixels | PIL.Image.Image:
        """A copy of `image` with the boxes and their labels. It shows itself in a notebook.

        A PIL image gives a PIL image. Anything else gives an H×W×3 array in `channel_order`, which by default
        is the one given to `detect`. Boxes are scaled if the image has another size than the one detected.
        A class whose name starts with `dont_show` is left out.
        """
        from PIL import Image

        from duskdet._image.drawing import Picture, draw_detections

        order = "rgb" if is_pil_image(image) else channel_order or self._channel_order
        canvas = load_image(image, channel_order=order, exif=self._exif).copy()
        shown = [one for one in self if not is_hidden(one.class_name)]
        draw_detections(canvas, shown, self.image_size, order)
        return Image.fromarray(canvas) if is_pil_image(image) else Picture.of(canvas, order)
