"""Pictures of augmented samples with their boxes: what the network is really shown."""

from pathlib import Path

import numpy as np

from duskdet import _core
from duskdet._geometry import corners
from duskdet._image.drawing import class_colour, draw_outline, draw_text, encode_image
from duskdet._io.guard import FixedOutput
from duskdet._training.setup import Setup

_TEXT_SIZE = 11
_OUTPUT = FixedOutput("-show_imgs")


def write_previews(trainer: _core.Trainer, setup: Setup, folder: Path) -> list[Path]:
    """One for each image of the next step."""
    iteration = trainer.iteration
    needed = {
        index: setup.training_store.load(setup.images[index].image)
        for index in trainer.missing_images(iteration)
    }
    images, boxes = trainer.samples(iteration, needed)
    names = (f"aug_{iteration + 1}_{number}.jpg" for number in range(len(images)))
    paths = [setup.guard.check(folder / name, _OUTPUT) for name in names]
    for number, planes in enumerate(images):
        colours = planes[:3] if len(planes) >= 3 else planes[[0, 0, 0]]
        canvas = np.ascontiguousarray(np.rint(colours.clip(0, 1) * 255).astype(np.uint8).transpose(1, 2, 0))
        rows = boxes[boxes[:, 0] == number].astype(np.float64)
        edges = np.rint(corners(rows[:, 2:]) * (canvas.shape[1::-1] * 2)).astype(int).tolist()
        for class_id, (left, top, right, bottom) in zip(rows[:, 1].astype(int).tolist(), edges, strict=True):
            draw_outline(canvas, (left, top, right, bottom), class_colour(class_id), 1)
            draw_text(canvas, setup.names[class_id], _TEXT_SIZE, left, top, class_colour(class_id))
        setup.guard.write(paths[number], encode_image(canvas, ".jpg", "rgb"), _OUTPUT)
    return paths
