"""Darknet's head losses for one image, truth by truth in float64. It shares nothing with the core.

The gradients are negated, as Darknet keeps them (it calls them deltas).
"""

import itertools
from math import atan, exp, log, pi, sqrt

import numpy as np


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def overlaps(a, b):
    """Per axis, the lengths that two boxes share (negative if apart) and span."""
    low, high = (
        np.array([a[:2] - a[2:] / 2, b[:2] - b[2:] / 2]),
        np.array([a[:2] + a[2:] / 2, b[:2] + b[2:] / 2]),
    )
    return high.min(0) - low.max(0), high.max(0) - low.min(0)


def iou_of(a, b, kind="iou"):
    shared, spanned = overlaps(a, b)
    intersection = shared.clip(0).prod()
    union = a[2:].prod() + b[2:].prod() - intersection
    iou, v = intersection / union, 4 / pi**2 * (atan(b[2] / b[3]) - atan(a[2] / a[3])) ** 2
    return iou - {"giou": 1 - union / spanned.prod(), "ciou": v * v / (1 - iou + v + 1e-6)}.get(kind, 0)


def shape(size):
    return np.array([0, 0, *size])


def iou_loss_gradient(box, truth, kind):
    shared, spanned = overlaps(box, truth)
    i, e, d = shared.prod(), spanned.prod(), (spanned**2).sum()
    u, s = box[2:].prod() + truth[2:].prod() - i, ((box - truth)[:2] ** 2).sum()
    gradient = np.zeros(4)
    for axis, sign in itertools.product((0, 1), (-1, 1)):
        beyond = sign * (box[axis] - truth[axis]) + (box[axis + 2] - truth[axis + 2]) / 2
        i_e, e_e = sign * shared[1 - axis] * (beyond < 0), sign * spanned[1 - axis] * (beyond > 0)
        u_e = sign * box[3 - axis] - i_e
        g = (u * i_e - i * u_e) / u**2 if u > 0 and (shared.min() > 0 or kind == "iou") else 0
        g += (e * u_e - u * e_e) / e**2 if kind == "giou" else 0
        gradient[[axis, axis + 2]] += g, sign * g
        if kind in ("diou", "ciou"):
            spread = spanned[axis] * (beyond > 0) * s / d**2
            gradient[[axis, axis + 2]] += (truth[axis] - box[axis]) / d - 2 * sign * spread, spread
    if kind == "ciou":
        angle = atan(truth[2] / truth[3]) - atan(box[2] / box[3])
        v = 4 * angle**2 / pi**2
        gradient[2:] += 8 * v / (1 - i / u + v + 1e-6) * angle / pi**2 * np.array([box[3], -box[2]])
    return gradient


def focal(q):
    return (1 - q) * (1 - q - 2 * q * log(q)) / 2


class Yolo:
    """`raw` is (slot, entry, row, column). `anchors` are fractions of the input."""

    def __init__(self, raw, anchors, mask, keys, gaussian):
        self.raw, self.anchors, self.mask, self.keys, self.gaussian = raw, anchors, mask, keys, gaussian
        self.step, self.grid = 1 + gaussian, np.array(raw.shape[:1:-1])
        self.o, self.new = 4 * self.step, keys.get("new_coords", 0)
        self.out = raw.copy() if self.new else sigmoid(raw)
        scale = keys["scale_x_y"]
        self.out[:, [0, self.step]] = scale * self.out[:, [0, self.step]] - (scale - 1) / 2
        self.out[:, [2 * self.step, 3 * self.step]] = raw[:, [2 * self.step, 3 * self.step]]
        self.corner = {"left_top": -0.5, "right_bottom": 0.5}.get(keys.get("yolo_point"), 0)
        counts = np.array(keys.get("counters_per_class", [1] * keys["classes"]))
        self.weights = np.minimum(
            counts.max() / counts, keys["max_delta"] if "counters_per_class" in keys else 1
        )
        self.gradients, self.losses = np.zeros_like(raw), []

    def at(self, slot):
        return self.out[slot[0], :, slot[1], slot[2]], self.gradients[slot[0], :, slot[1], slot[2]]

    def box(self, slot):
        values = self.at(slot)[0][: self.o : self.step]
        size = (4 * values[2:] ** 2 if self.new else np.exp(values[2:])) * self.anchors[self.mask[slot[0]]]
        return np.array([*((slot[:0:-1] + values[:2]) / self.grid - self.corner * size), *size])

    def add_box_gradient(self, slot, c, truth):
        (out, gradients), keys = self.at(slot), self.keys
        values, ratio = out[: self.o : self.step], truth[2:] / self.anchors[self.mask[slot[0]]]
        point = (truth[:2] + self.corner * truth[2:]) * self.grid - slot[:0:-1]
        error = np.array([*point, *(np.sqrt(ratio / 4) if self.new else np.log(ratio))]) - values
        small, weight, limit = (
            2 - truth[2:].prod(),
            self.weights[c] * keys["iou_normalizer"],
            keys["max_delta"],
        )
        gradient = small * error
        if self.gaussian:
            u = out[1:8:2]
            n = np.exp(-(error**2) / (2 * u**2)) / (sqrt(2 * pi) * (u + 0.3))
            kappa = small / 2 * n / (n + 1e-9)
            gradients[1:8:2] += (keys["uc_normalizer"] * kappa * (error**2 / u**3 - 1 / (u + 0.3))).clip(
                -limit, limit
            )
            gradient = kappa * error / u**2
        if keys["iou_loss"] != "mse":
            gradient = iou_loss_gradient(self.box(slot), truth, keys["iou_loss"])
            gradient[:2] += self.corner * gradient[2:]
            gradient[2:] *= 1 if self.new else np.exp(values[2:])
        unbounded = keys["iou_loss"] == "mse" and not self.gaussian
        gradients[: self.o : self.step] += (
            weight * gradient if unbounded else (weight * gradient).clip(-limit, limit)
        )

    def set_class_gradient(self, slot, c):
        p, gradients = (entries[self.o + 1 :] for entries in self.at(slot))
        one_hot, smoothing = np.arange(len(p)) == c, self.keys["label_smooth_eps"]
        targets = one_hot * (1 - smoothing) + smoothing / 2
        if gradients[0 if self.gaussian else c] != 0:
            gradients[c] = self.weights[c] * (targets[c] - p[c])
        elif self.keys.get("focal_loss"):
            gradients[:] = focal(p[c]) * (one_hot - p)
        else:
            gradients[:] = targets - p
            gradients[c] *= (
                self.weights[c] * self.keys["cls_normalizer"] if "counters_per_class" in self.keys else 1
            )

    def score_slot(self, slot, truths):
        (out, gradients), keys, o = self.at(slot), self.keys, self.o
        weight, smooth = keys["obj_normalizer"], keys["objectness_smooth"]
        ious = [iou_of(self.box(slot), truth) for _, truth in truths]
        j, (c, truth) = max(ious), truths[np.argmax(ious)]
        gradients[o] = -weight * out[o]
        if j > keys["ignore_thresh"] and out[o + 1 :].max() > 0.25:
            gradients[o] = smooth * weight * (j ** (1 + self.gaussian) - out[o])
            if smooth and self.gaussian:
                self.set_class_gradient(slot, c)
        if j > keys["truth_thresh"]:
            gradients[o] = weight * ((j * j if smooth else 1) - out[o])
            self.set_class_gradient(slot, c)
            self.add_box_gradient(slot, c, truth)
            if smooth:
                gradients[o + 1 + c] = self.weights[c] * (j * j - out[o + 1 + c])

    def assign_truth(self, c, truth):
        keys, o = self.keys, self.o
        column, row = ((truth[:2] + self.corner * truth[2:]) * self.grid).clip(0, self.grid - 1).astype(int)
        best = np.argmax([iou_of(shape(anchor), shape(truth[2:])) for anchor in self.anchors])
        for a, anchor in enumerate(self.mask):
            shape_iou = iou_of(shape(self.anchors[anchor]), shape(truth[2:]), keys["iou_thresh_kind"])
            if anchor != best and not shape_iou > keys["iou_thresh"]:
                continue
            slot = (a, row, column)
            out, gradients = self.at(slot)
            self.add_box_gradient(slot, c, truth)
            if not keys["objectness_smooth"] or self.gaussian or gradients[o] == 0:
                gradients[o] = self.weights[c] * keys["obj_normalizer"] * (1 - out[o])
            self.set_class_gradient(slot, c)
            self.losses.append(
                1 - iou_of(self.box(slot), truth, "giou" if keys["iou_loss"] == "giou" else "iou")
            )

    def run(self, truths):
        """The gradients, and the loss."""
        keys, o = self.keys, self.o
        for slot in np.ndindex(len(self.mask), *self.grid[::-1]):
            self.score_slot(slot, truths)
        for c, truth in truths:
            self.assign_truth(c, truth)
        if self.gaussian or keys["iou_thresh"] < 1:
            assigned = (self.gradients[:, o + 1 :] > 0).sum(axis=1) * (
                self.gaussian | (self.gradients[:, o] != 0)
            )
            self.gradients[:, :o] /= assigned.clip(1)[:, None]
        loss = (self.gradients**2).sum()
        if keys["iou_loss"] != "mse" and not self.gaussian and keys["show_details"]:
            loss = keys["obj_normalizer"] * (self.gradients[:, o:] ** 2).sum()
            loss += keys["iou_normalizer"] * np.mean(self.losses or [0])
        return self.gradients * keys["delta_normalizer"], loss


def region(raw, anchors, keys, truths, seen):
    """`anchors` are fractions of the input."""
    grid, out, gradients = np.array(raw.shape[:1:-1]), raw.copy(), np.zeros_like(raw)
    out[:, [0, 1, 4]] = sigmoid(raw[:, [0, 1, 4]])
    if keys["softmax"]:
        out[:, 5:] = np.exp(raw[:, 5:]) / np.exp(raw[:, 5:]).sum(axis=1, keepdims=True)

    def box(a, i, j):
        x, y, w, h = out[a, :4, i, j]
        return np.array(
            [(j + x) / grid[0], (i + y) / grid[1], exp(w) * anchors[a, 0], exp(h) * anchors[a, 1]]
        )

    for a, i, j in np.ndindex(len(anchors), *grid[::-1]):
        if max(iou_of(box(a, i, j), truth) for _, truth in truths) <= keys["thresh"]:
            gradients[a, 4, i, j] = -keys["noobject_scale"] * out[a, 4, i, j]
        if seen < 12_800:
            gradients[a, :4, i, j] = 0.01 * ([0.5, 0.5, 0, 0] - out[a, :4, i, j])
    for c, truth in truths:
        j, i = (truth[:2] * grid).clip(0, grid - 1).astype(int)
        sizes = anchors if keys["bias_match"] else [box(a, i, j)[2:] for a in range(len(anchors))]
        a = np.argmax([iou_of(shape(size), shape(truth[2:])) for size in sizes])
        own, p = out[a, :, i, j], out[a, 5:, i, j]
        targets = [*(truth[:2] * grid - (j, i)), *np.log(truth[2:] / anchors[a])]
        gradients[a, :4, i, j] = keys["coord_scale"] * (targets - own[:4])
        gradients[a, 4, i, j] = keys["object_scale"] * (
            (iou_of(box(a, i, j), truth) if keys["rescore"] else 1) - own[4]
        )
        weight = keys["class_scale"] * (focal(p[c]) if keys["focal_loss"] else 1)
        gradients[a, 5:, i, j] = weight * ((np.arange(len(p)) == c) - p)
    gradients[:, [0, 1, 4]] *= out[:, [0, 1, 4]] * (1 - out[:, [0, 1, 4]])
    return gradients, (gradients**2).sum()
