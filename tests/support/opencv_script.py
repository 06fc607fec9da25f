"""A usual OpenCV YOLO script, which runs on `cv2.dnn` and on `duskdet.dnn` alike.

As a program it runs on `cv2.dnn`: CFG WEIGHTS IMAGE SIDE BATCH, and prints the pickled results.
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


if __name__ == "__main__":
    pickle.dump(run(cv2.dnn, *sys.argv[1:]), sys.stdout.buffer)
