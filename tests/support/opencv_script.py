"""A usual OpenCV YOLO script, which runs on `cv2.dnn` and on `duskdet.dnn` alike.

As a program it runs on `cv2.dnn`: FUNCTION ARGUMENTS..., and prints the pickled results.
"""

import pickle
import sys

import cv2
import numpy as np


def run(dnn, cfg, weights, image_path, side, batch):
    image, size = cv2.imread(image_path), (int(side), int(side))
    net = dnn.readNetFromDarknet(cfg, weights)
    net.setPreferableBackend(dnn.DNN_BACKEND_OPENCV)
    net.setPreferableTarget(dnn.DNN_TARGET_CPU)
    names = net.getLayerNames()
    outputs = [names[index - 1] for index in net.getUnconnectedOutLayers()]
    results = {
        "names": names,
        "types": [net.getLayer(net.getLayerId(name)).type for name in names],
        "outputs": (outputs, net.getUnconnectedOutLayersNames()),
    }
    net.setInput(dnn.blobFromImage(image, 1 / 255, size, swapRB=True))
    results["one"] = [np.array(rows) for rows in net.forward(outputs)]
    # OpenCV ignores a new `scalefactor` on a network that has already run at this shape.
    net = dnn.readNet(weights, cfg)
    images = [image, image[:, ::-1].copy()][: int(batch)]
    net.setInput(dnn.blobFromImages(images, 1, size, swapRB=True), scalefactor=1 / 255)
    results["batch"] = [np.array(rows) for rows in net.forward(outputs)]

    model = dnn.DetectionModel(net)
    model.setPreferableTarget(dnn.DNN_TARGET_CPU)
    model.setInputParams(scale=1 / 255, size=size, swapRB=True)
    results["detections"] = [
        model.detect(image, 0.25),
        model.detect(image, 0.25, 0.4),
        model.detect(image, 1.0),
    ]
    model.setNmsAcrossClasses(True)
    results["detections"].append(model.detect(image, 0.25, 0.4))
    return results


def outputs(dnn, cfg, weights, image_path):
    """The heads' rows for an image at its own size."""
    net = dnn.readNetFromDarknet(cfg, weights)
    net.setPreferableTarget(dnn.DNN_TARGET_CPU)
    net.setInput(dnn.blobFromImage(cv2.imread(image_path), 1 / 255, swapRB=True))
    return [np.array(rows) for rows in net.forward(net.getUnconnectedOutLayersNames())]


def describe(dnn, *stems):
    """What scripts learn of a network by asking, and its outputs for a batch."""
    results = []
    for stem in stems:
        # As in OpenCV's sample, where the framework is an option that was left out.
        net = dnn.readNet(f"{stem}.weights", f"{stem}.cfg", None)
        net.setPreferableTarget(dnn.DNN_TARGET_CPU)
        layers = [net.getLayer(number) for number in range(len(net.getLayerNames()) + 1)]
        answers = {
            "layers": [(one.name, one.type, one.outputNameToIndex("im_info")) for one in layers],
            "types": [(kind, net.getLayersCount(kind)) for kind in net.getLayerTypes() if kind[0] != "_"],
            "outputs": net.getUnconnectedOutLayersNames(),
        }
        net.setInput(np.random.default_rng(0).random((2, 3, 16, 16), np.float32), "data")
        results.append(
            (answers, [np.array(one) for one in (net.forward(), *net.forward(answers["outputs"]))])
        )
    return results


def constants(dnn, *names):
    return {name: getattr(dnn, name) for name in names or dir(dnn) if isinstance(getattr(dnn, name), int)}


if __name__ == "__main__":
    pickle.dump(globals()[sys.argv[1]](cv2.dnn, *sys.argv[2:]), sys.stdout.buffer)
