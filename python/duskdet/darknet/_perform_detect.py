"""`performDetect`, the entry point of AlexeyAB's darknet.py until mid-2020, and the network that it keeps."""

from typing import Any, NamedTuple

from duskdet._image import loading
from duskdet._io.terminal import printable
from duskdet.darknet._c_types import CPath, to_path
from duskdet.darknet._detection import detect
from duskdet.darknet._network import METADATA, NetworkHandle, metadata_of, read_class_names
from duskdet.darknet._results import class_colors, draw_boxes

_DEFAULT_FILES = ("./cfg/yolov4.cfg", "yolov4.weights", "./cfg/coco.data")


class MainNetwork(NamedTuple):
    """Scripts read the last three as globals of the module."""

    files: tuple[CPath, CPath, CPath]
    netMain: NetworkHandle
    metaMain: METADATA
    altNames: list[str]


main: MainNetwork | None = None


def performDetect(
    imagePath: CPath = "data/dog.jpg",
    thresh: float = 0.25,
    configPath: CPath = _DEFAULT_FILES[0],
    weightPath: CPath = _DEFAULT_FILES[1],
    metaPath: CPath = _DEFAULT_FILES[2],
    showImage: bool = True,
    makeImageOnly: bool = False,
    initOnly: bool = False,
) -> Any:
    """(name, score, centre and size) for each box and class, best first.

    With `showImage` they are printed and drawn, and the result is a dict of `detections`, `image` (RGB) and
    `caption`. The network stays loaded until a call names other files.
    """
    global main
    files = (configPath, weightPath, metaPath)
    if main is None or files not in (main.files, _DEFAULT_FILES):
        network = NetworkHandle(configPath, weightPath)
        names = read_class_names(metaPath, network)
        main = MainNetwork(files, network, metadata_of(names, as_text=True), names)
    if initOnly:
        return None
    detections = detect(main.netMain, main.metaMain, imagePath, thresh)
    if not showImage:
        return detections
    image = loading.load_image(to_path(imagePath, "imagePath"), 3, channel_order="rgb").copy()
    draw_boxes(detections, image, class_colors(main.altNames))
    lines = [f"{name}: {round(score * 100, 0)}%" for name, score, _ in detections]
    print(printable("\n".join(lines)))
    if not makeImageOnly:
        from matplotlib import pyplot

        pyplot.imshow(image)
        pyplot.show()
    return {"detections": detections, "image": image, "caption": "\n<br/>".join(lines)}
