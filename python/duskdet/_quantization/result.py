"""What `quantize` returns."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Quantization:
    """A calibration file, and what int8 costs and gains with it on this machine. `str` gives a report."""

    path: Path
    float_layers: tuple[int, ...]
    """The convolutional layers that were left in float, as int8 harmed them most."""
    int8_share: float
    """The share of the arithmetic that is quantised. A device may run some in float, if that is faster."""
    held_out_images: int
    """The images that were not calibrated on. The boxes are counted on them."""
    fp32_boxes: int
    int8_boxes: int
    shared_boxes: int
    device: str
    """Where the times were taken: "cpu" or "cuda:N"."""
    float_precision: str
    """What the precision "auto" is there."""
    float_seconds: float
    """The network's time for one image."""
    int8_seconds: float

    @property
    def agreement(self) -> float:
        """The share of both precisions' boxes that the other has too, from 0 to 1. NaN if there are none."""
        boxes = self.fp32_boxes + self.int8_boxes
        return 2 * self.shared_boxes / boxes if boxes else float("nan")

    def __str__(self) -> str:
        layers = ", ".join(map(str, self.float_layers)) or "none"
        agreement = f"{self.agreement:.1%}" if self.fp32_boxes + self.int8_boxes else "unknown"
        speedup = self.float_seconds / self.int8_seconds
        return (
            f"Quantised: {self.int8_share:.1%} of the arithmetic. "
            f"Layers left in float, by number: {layers}.\n"
            f"Agreement on {self.held_out_images} held-out images: {agreement}. "
            f"fp32 finds {self.fp32_boxes} boxes, int8 {self.int8_boxes}, and both {self.shared_boxes}.\n"
            f"Speed on {self.device}: {self.float_seconds * 1e3:.2f} ms in {self.float_precision}, "
            f"{self.int8_seconds * 1e3:.2f} ms in int8 ({speedup:.2f} times as fast)."
        )
