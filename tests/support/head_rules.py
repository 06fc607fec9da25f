"""Darknet's head deltas for one image, truth by truth in float64. It shares nothing with the core."""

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


def measure(a, b, kind="iou"):
    shared, spanned = overlaps(a, b)
    intersection = shared.clip(0).prod()
    union = a[2:].prod() + b[2:].prod() - intersection
    iou, v = intersection / union, 4 / pi**2 * (atan(b[2] / b[3]) - atan(a[2] / a[3])) ** 2
    return iou - {"giou": 1 - union / spanned.prod(), "ciou": v * v / (1 - iou + v + 1e-6)}.get(kind, 0)


def shape(size):
    return np.array([0, 0, *size])


def box_pull(box, truth, kind):
    shared, spanned = overlaps(box, truth)
    i, e, d = shared.prod(), spanned.prod(), (spanned**2).sum()
    u, s = box[2:].prod() + truth[2:].prod() - i, ((box - truth)[:2] ** 2).sum()
    pull = np.zeros(4)
    for axis, sign in itertools.product((0, 1), (-1, 1)):
        beyond = sign * (box[axis] - truth[axis]) + (box[axis + 2] - truth[axis + 2]) / 2
        i_e, e_e = sign * shared[1 - axis] * (beyond < 0), sign * spanned[1 - axis] * (beyond > 0)
        u_e = sign * box[3 - axis] - i_e
        g = (u * i_e - i * u_e) / u**2 if u > 0 and (shared.min() > 0 or kind == "iou") else 0
        g += (e * u_e - u * e_e) / e**2 if kind == "giou" else 0
        pull[[axis, axis + 2]] += g, sign * g
        if kind in ("diou", "ciou"):
            spread = spanned[axis] * (beyond > 0) * s / d**2
            pull[[axis, axis + 2]] += (truth[axis] - box[axis]) / d - 2 * sign * spread, spread
    if kind == "ciou":
        angle = atan(truth[2] / truth[3]) - atan(box[2] / box[3])
        v = 4 * angle**2 / pi**2
        pull[2:] += 8 * v / (1 - i / u + v + 1e-6) * angle / pi**2 * np.array([box[3], -box[2]])
    return pull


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
        self.delta, self.losses = np.zeros_like(raw), []

    def at(self, slot):
        return self.out[slot[0], :, slot[1], slot[2]], self.delta[slot[0], :, slot[1], slot[2]]

    def box(self, slot):
        values = self.at(slot)[0][: self.o : self.step]
        size = (4 * values[2:] ** 2 if self.new else np.exp(values[2:])) * self.anchors[self.mask[slot[0]]]
        return np.array([*((slot[:0:-1] + values[:2]) / self.grid - self.corner * size), *size])

    def box_rule(self, slot, c, truth):
        (out, delta), keys = self.at(slot), self.keys
        values, ratio = out[: self.o : self.step], truth[2:] / self.anchors[self.mask[slot[0]]]
        point = (truth[:2] + self.corner * truth[2:]) * self.grid - slot[:0:-1]
        error = np.array([*point, *(np.sqrt(ratio / 4) if self.new else np.log(ratio))]) - values
        small, weight, most = (
            2 - truth[2:].prod(),
            self.weights[c] * keys["iou_normalizer"],
            keys["max_delta"],
        )
        pull = small * error
        if self.gaussian:
            u = out[1:8:2]
            n = np.exp(-(error**2) / (2 * u**2)) / (sqrt(2 * pi) * (u + 0.3))
            kappa = small / 2 * n / (n + 1e-9)
            delta[1:8:2] += (keys["uc_normalizer"] * kappa * (error**2 / u**3 - 1 / (u + 0.3))).clip(
                -most, most
            )
            pull = kappa * error / u**2
        if keys["iou_loss"] != "mse":
            pull = box_pull(self.box(slot), truth, keys["iou_loss"])
            pull[:2] += self.corner * pull[2:]
            pull[2:] *= 1 if self.new else np.exp(values[2:])
        unbounded = keys["iou_loss"] == "mse" and not self.gaussian
        delta[: self.o : self.step] += weight * pull if unbounded else (weight * pull).clip(-most, most)

    def class_rule(self, slot, c):
        p, delta = (entries[self.o + 1 :] for entries in self.at(slot))
        one_hot, smoothing = np.arange(len(p)) == c, self.keys["label_smooth_eps"]
        targets = one_hot * (1 - smoothing) + smoothing / 2
        if delta[0 if self.gaussian else c] != 0:
            delta[c] = self.weights[c] * (targets[c] - p[c])
        elif self.keys.get("focal_loss"):
            delta[:] = focal(p[c]) * (one_hot - p)
        else:
            delta[:] = targets - p
            delta[c] *= (
                self.weights[c] * self.keys["cls_normalizer"] if "counters_per_class" in self.keys else 1
            )

    def first_pass(self, slot, truths):
        (out, delta), keys, o = self.at(slot), self.keys, self.o
        weight, smooth = keys["obj_normalizer"], keys["objectness_smooth"]
        fits = [measure(self.box(slot), truth) for _, truth in truths]
        j, (c, truth) = max(fits), truths[np.argmax(fits)]
        delta[o] = -weight * out[o]
        if j > keys["ignore_thresh"] and out[o + 1 :].max() > 0.25:
            delta[o] = smooth * weight * (j ** (1 + self.gaussian) - out[o])
            if smooth and self.gaussian:
                self.class_rule(slot, c)
        if j > keys["truth_thresh"]:
            delta[o] = weight * ((j * j if smooth else 1) - out[o])
            self.class_rule(slot, c)
            self.box_rule(slot, c, truth)
            if smooth:
                delta[o + 1 + c] = self.weights[c] * (j * j - out[o + 1 + c])

    def second_pass(self, c, truth):
        keys, o = self.keys, self.o
        column, row = ((truth[:2] + self.corner * truth[2:]) * self.grid).clip(0, self.grid - 1).astype(int)
        best = np.argmax([measure(shape(anchor), shape(truth[2:])) for anchor in self.anchors])
        for a, anchor in enumerate(self.mask):
            fit = measure(shape(self.anchors[anchor]), shape(truth[2:]), keys["iou_thresh_kind"])
            if anchor != best and not fit > keys["iou_thresh"]:
                continue
            slot = (a, row, column)
            out, delta = self.at(slot)
            self.box_rule(slot, c, truth)
            if not keys["objectness_smooth"] or self.gaussian or delta[o] == 0:
                delta[o] = self.weights[c] * keys["obj_normalizer"] * (1 - out[o])
            self.class_rule(slot, c)
            self.losses.append(
                1 - measure(self.box(slot), truth, "giou" if keys["iou_loss"] == "giou" else "iou")
            )

    def run(self, truths):
        """The deltas, and the cost."""
        keys, o = self.keys, self.o
        for slot in np.ndindex(len(self.mask), *self.grid[::-1]):
            self.first_pass(slot, truths)
        for c, truth in truths:
            self.second_pass(c, truth)
        if self.gaussian or keys["iou_thresh"] < 1:
            claims = (self.delta[:, o + 1 :] > 0).sum(axis=1) * (self.gaussian | (self.delta[:, o] != 0))
            self.delta[:, :o] /= claims.clip(1)[:, None]
        cost = (self.delta**2).sum()
        if keys["iou_loss"] != "mse" and not self.gaussian and keys["show_details"]:
            cost = keys["obj_normalizer"] * (self.delta[:, o:] ** 2).sum()
            cost += keys["iou_normalizer"] * np.mean(self.losses or [0])
        return self.delta * keys["delta_normalizer"], cost


def region(raw, anchors, keys, truths, seen):
    """`anchors` are fractions of the input."""
    grid, out, delta = np.array(raw.shape[:1:-1]), raw.copy(), np.zeros_like(raw)
    out[:, [0, 1, 4]] = sigmoid(raw[:, [0, 1, 4]])
    if keys["softmax"]:
        out[:, 5:] = np.exp(raw[:, 5:]) / np.exp(raw[:, 5:]).sum(axis=1, keepdims=True)

    def box(a, i, j):
        x, y, w, h = out[a, :4, i, j]
        return np.array(
            [(j + x) / grid[0], (i + y) / grid[1], exp(w) * anchors[a, 0], exp(h) * anchors[a, 1]]
        )

    for a, i, j in np.ndindex(len(anchors), *grid[::-1]):
        if max(measure(box(a, i, j), truth) for _, truth in truths) <= keys["thresh"]:
            delta[a, 4, i, j] = -keys["noobject_scale"] * out[a, 4, i, j]
        if seen < 12_800:
            delta[a, :4, i, j] = 0.01 * ([0.5, 0.5, 0, 0] - out[a, :4, i, j])
    for c, truth in truths:
        j, i = (truth[:2] * grid).clip(0, grid - 1).astype(int)
        sizes = anchors if keys["bias_match"] else [box(a, i, j)[2:] for a in range(len(anchors))]
        a = np.argmax([measure(shape(size), shape(truth[2:])) for size in sizes])
        own, p = out[a, :, i, j], out[a, 5:, i, j]
        targets = [*(truth[:2] * grid - (j, i)), *np.log(truth[2:] / anchors[a])]
        delta[a, :4, i, j] = keys["coord_scale"] * (targets - own[:4])
        delta[a, 4, i, j] = keys["object_scale"] * (
            (measure(box(a, i, j), truth) if keys["rescore"] else 1) - own[4]
        )
        weight = keys["class_scale"] * (focal(p[c]) if keys["focal_loss"] else 1)
        delta[a, 5:, i, j] = weight * ((np.arange(len(p)) == c) - p)
    delta[:, [0, 1, 4]] *= out[:, [0, 1, 4]] * (1 - out[:, [0, 1, 4]])
    return delta, (delta**2).sum()
