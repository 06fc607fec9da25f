"""The cfg keys of the modern recipe, against PyTorch's autograd and optimiser."""

import os

import numpy as np
import pytest

from backends import assert_close
from duskdet._errors import CfgError
from training_tools import BEST_CPU, cfg_of, differentiate, make_trainer, on_each_device, stored_floats

torch = pytest.importorskip("torch")

WIDTH, HEIGHT, CLASSES, SLOTS = 64, 48, 3, 2
STRIDES, ANCHORS = (8, 16), np.array([[9, 12], [16, 10], [20, 30], [36, 24]])


def decode(x, stride, anchors, scale, new_coords):
    """Of every slot: its cell's centre in cells, its box as cx, cy, w, h in fractions, and its scores."""
    raw = x[:, :, ::stride, ::stride]
    images, _, rows, columns = raw.shape
    raw = raw.reshape(images, SLOTS, -1, rows, columns).permute(0, 3, 4, 1, 2)
    squashed = raw if new_coords else raw.sigmoid()
    cells = torch.stack(torch.meshgrid(torch.arange(columns), torch.arange(rows), indexing="xy"), -1)
    cells = cells[:, :, None].expand(-1, -1, SLOTS, -1)
    grid = torch.tensor([columns, rows])
    centres = (cells + squashed[..., :2] * scale - (scale - 1) / 2) / grid
    growth = 4 * squashed[..., 2:4] ** 2 if new_coords else raw[..., 2:4].exp()
    boxes = torch.cat([centres, growth * torch.tensor(anchors / [WIDTH, HEIGHT])], -1)
    scores = squashed[..., 4:5] * squashed[..., 5:]
    cells = cells.reshape(-1, 2)
    slots = (part.flatten(1, 3) for part in (boxes, scores, squashed[..., 5:]))
    return cells + 0.5, grid.expand(len(cells), 2), *slots


def iou_and_giou(boxes, truth):
    low, high = (boxes[..., :2] + sign * boxes[..., 2:] / 2 for sign in (-1, 1))
    truth_low, truth_high = (truth[:2] + sign * truth[2:] / 2 for sign in (-1, 1))
    shared = (torch.minimum(high, truth_high) - torch.maximum(low, truth_low)).clamp(min=0).prod(-1)
    united = boxes[..., 2:].prod(-1) + truth[2:].prod() - shared
    hull = (torch.maximum(high, truth_high) - torch.minimum(low, truth_low)).prod(-1)
    return shared / united, shared / united - 1 + united / hull


def aligned_loss(x, truths, keys, scale, new_coords):
    heads = [
        decode(x, stride, ANCHORS[2 * i : 2 * i + 2], scale, new_coords) for i, stride in enumerate(STRIDES)
    ]
    cells, grids, boxes, scores, probabilities = (torch.cat(parts, -2) for parts in zip(*heads, strict=True))
    targets, owners, target_sum = torch.zeros_like(scores), {}, 0
    with torch.no_grad():
        for row in truths:
            image, class_id, truth = int(row[0]), int(row[1]), torch.tensor(row[2:], dtype=torch.float64)
            reach = (truth[2:] * grids).clamp(max=0.9 * scale).clamp(min=1) / 2
            is_near = ((cells - truth[:2] * grids).abs() <= reach).all(-1)
            ious = iou_and_giou(boxes[image], truth)[0]
            alignment = (
                is_near * scores[image, :, class_id] ** keys["score_power"] * ious ** keys["iou_power"]
            )
            picks = [int(slot) for slot in alignment.topk(keys["top_k"]).indices if alignment[slot] > 0]
            for slot in picks:
                target = alignment[slot] / alignment.max() * ious[picks].max()
                target_sum += target
                if ious[slot] > owners.get((image, slot), [0])[0]:
                    owners[image, slot] = ious[slot], class_id, truth, target
    loss = 0
    for (image, slot), (_, class_id, truth, target) in owners.items():
        targets[image, slot, class_id] = target
        loss += keys["box_gain"] * target * (1 - iou_and_giou(boxes[image, slot], truth)[1])
        loss -= target * (1 - probabilities[image, slot, torch.arange(CLASSES) != class_id]).log().sum()
    loss += torch.nn.functional.binary_cross_entropy(scores, targets, reduction="sum")
    return loss / max(target_sum, 1)


@on_each_device
@pytest.mark.parametrize("new_coords", [0, 1])
@pytest.mark.parametrize("seed", range(6))
def test_the_aligned_loss_has_autograds_gradients(backend, new_coords, seed):
    random = np.random.default_rng(seed)
    choices = {"top_k": [1, 4, 10], "score_power": [0.5, 1], "iou_power": [2, 6], "box_gain": [1, 5]}
    keys = {key: random.choice(values).item() for key, values in choices.items()}
    scale = random.choice([1, 2, 4]).item()
    x = random.normal(0, 0.6, (2, SLOTS * (5 + CLASSES), HEIGHT, WIDTH))
    x = (1 / (1 + np.exp(-x)) if new_coords else x).astype(np.float32)
    # From no box at all to so many that they compete for slots.
    truths = random.uniform([0, 0, 0.1, 0.1, 0.1, 0.1], [2, CLASSES, 0.9, 0.9, 0.6, 0.6], (4 * seed, 6))
    truths[:, :2] = truths[:, :2].astype(int)
    truths = truths[np.argsort(truths[:, 0])].astype(np.float32)
    anchors = ",".join(map(str, ANCHORS.flat))
    head = f"yolo classes={CLASSES} num=4 anchors={anchors} scale_x_y={scale} new_coords={new_coords}"
    net = " ".join(f"{key}={value}" for key, value in keys.items())
    # Pools that pick one pixel of each block stand in for a network's body.
    text = cfg_of(
        f"net width={WIDTH} height={HEIGHT} channels={x.shape[1]} assignment=aligned {net}",
        "maxpool size=1 stride=8",
        f"{head} mask=0,1",
        "route layers=0",
        "maxpool size=1 stride=2",
        f"{head} mask=2,3",
    )
    found = differentiate(backend, text, [], x, boxes=truths)

    tensor = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    loss = aligned_loss(tensor, truths, keys, scale, new_coords)
    (len(x) * loss).backward()
    assert_close(found["input_gradient"], -tensor.grad.numpy(), 1e-4)
    assert found["cost"] == pytest.approx(len(x) * loss.item(), rel=1e-4)


@on_each_device
@pytest.mark.parametrize("clip_norm", [0, 0.05])
def test_adamw_clipping_and_the_average_follow_pytorch(backend, clip_norm, tmp_path):
    filters, path = 5 + CLASSES, tmp_path / "saved.weights"
    text = cfg_of(
        "net width=16 height=16 channels=3 batch=4 subdivisions=1 max_batches=100 assignment=aligned "
        f"optimizer=adamw learning_rate=0.01 decay=0.5 clip_norm={clip_norm} ema_alpha=0.6 ema_ramp=2",
        f"conv filters={filters} size=1 stride=4 activation=linear",
        f"yolo classes={CLASSES} num=1 anchors=6,6",
    )
    trainer, random = make_trainer(backend, text), np.random.default_rng(0)

    def saved(**options):
        trainer.save_weights(os.fsencode(path), **options)
        return stored_floats(path)

    biases, weights = (torch.tensor(part) for part in np.split(saved(), [filters]))
    optimiser = torch.optim.AdamW(
        [{"params": [biases], "weight_decay": 0}, {"params": [weights], "weight_decay": 0.5}], lr=0.01
    )
    average = None
    for step in range(8):
        x = random.random((4, 3, 16, 16), np.float32) * (1 + step)
        boxes = np.array([[image, image % CLASSES, 0.4, 0.6, 0.3, 0.4] for image in range(4)], np.float32)
        trace = differentiate(BEST_CPU, text, torch.cat([biases, weights]).numpy(), x, boxes=boxes)
        biases.grad, weights.grad = map(torch.tensor, np.split(trace["parameter_gradients"] / -4, [filters]))
        if clip_norm:
            assert torch.nn.utils.clip_grad_norm_([biases, weights], clip_norm) > clip_norm
        optimiser.step()
        expected, decay = torch.cat([biases, weights]).numpy(), min(0.6, (step + 1) / (step + 3))
        average = expected if average is None else decay * average + (1 - decay) * expected
        trainer.step_on(x, boxes)
        assert_close(saved(), expected, 1e-4)
    assert_close(saved(average=True), average, 1e-4)


def test_the_assignment_is_refused_for_other_heads():
    text = cfg_of(
        "net width=16 height=16 channels=3 assignment=aligned",
        "conv filters=6 size=1",
        "region classes=1 num=1 anchors=1,1 softmax=1",
    )
    with pytest.raises(CfgError, match=r"test.cfg:\d+: assignment=aligned is for \[yolo\] heads"):
        make_trainer(BEST_CPU, text)
