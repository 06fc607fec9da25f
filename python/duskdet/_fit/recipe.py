"""The one training recipe of `fit`, as keys of a cfg. docs/fit.md gives the measurements behind it."""

from duskdet._fit.profile import DataProfile
from duskdet._fit.schedule import Schedule

# The last part of a run sees whole images, as detection will.
_PLAIN_SHARE = 0.15
_WARM_UP_SHARE, _MAX_WARM_UP = 0.05, 500
_USUAL_MAX_BOXES = 200
IMAGENET_RATE_SHARE = 0.25
"""Of the rate, for a backbone from ImageNet. At the full rate, a small set makes it forget what it knew."""


def net_keys(schedule: Schedule) -> dict[str, object]:
    """For [net], but for the assignment, which not every kind of head can take."""
    iterations = schedule.iterations
    return {
        "width": schedule.size[0],
        "height": schedule.size[1],
        "batch": schedule.batch,
        "subdivisions": schedule.subdivisions,
        "max_batches": iterations,
        "optimizer": "adamw",
        "learning_rate": 0.003,
        "burn_in": min(int(iterations * _WARM_UP_SHARE), _MAX_WARM_UP),
        "policy": "poly",
        "power": 1,
        "decay": 0.05,
        "clip_norm": 1,
        "ema_alpha": 0.9995,
        "ema_ramp": 10,
        "augment": "affine",
        "mosaic": 1,
        "mosaic_share": 0.1,
        "zoom": 0.3,
        "translate": 0.05,
        "stretch": 1.4,
        "augment_until": round(iterations * (1 - _PLAIN_SHARE)),
        "hue": 0.1,
        "saturation": 2.5,
        "exposure": 1.8,
    }


ASSIGNMENT_KEYS: dict[str, object] = {"assignment": "aligned", "top_k": 16, "box_gain": 12}


def last_head_keys(profile: DataProfile) -> dict[str, object]:
    """A mosaic may show every box of four images."""
    return {"max": max(4 * profile.max_boxes, _USUAL_MAX_BOXES)}
