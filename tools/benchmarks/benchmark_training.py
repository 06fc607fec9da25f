"""Time whole training steps beside PyTorch's bare forward and backward pass on the same network.

  python tools/benchmarks/benchmark_training.py                 the CPU, in fp32
  python tools/benchmarks/benchmark_training.py --device cuda   a GPU, in bf16

duskdet's step includes sampling, augmentation, the loss and the update. PyTorch's has none of these: it gets
a tensor that is already on the device, and the sum of the heads' inputs for a loss. On a GPU it is compiled,
with CUDA graphs. The exit status is 1 if a target is missed.
"""

import argparse
import os
import re
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import nn

from benchmark_models import find_model
from duskdet import _core
from duskdet._inference.devices import nvidia_library_folders

MODELS = {"cpu": ("partial-yolo-fastest-conv109", "yolov4-tiny-face"), "cuda": ("yolov4-tiny-face",)}
MIN_RATIO = {"cpu": 1.0, "cuda": 1.2}
IMAGES = 256

ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "linear": nn.Identity,
    "leaky": lambda: nn.LeakyReLU(0.1, inplace=True),
    "relu": lambda: nn.ReLU(inplace=True),
    "logistic": nn.Sigmoid,
    "swish": nn.SiLU,
    "mish": nn.Mish,
}

Steps = Callable[[int], None]
"""Takes so many steps, and waits for them."""


class TorchNetwork(nn.Module):
    def __init__(self, model: _core.Model) -> None:
        super().__init__()
        self.kinds, self.sources = [one.kind for one in model.layers], [one.sources for one in model.layers]
        self.keys = [section.written for section in model.sections[1:]]
        self.outputs = model.default_outputs
        channels = [model.channels] + [shape[0] for shape in model.layer_shapes(model.width, model.height)]
        self.layers = nn.ModuleList(map(self.build, self.kinds, self.keys, channels))

    @staticmethod
    def build(kind: str, keys: dict[str, str], channels: int) -> nn.Module:
        size, stride = int(keys.get("size", 1)), int(keys.get("stride", 1))
        activation = ACTIVATIONS[keys.get("activation", "linear")]()
        if kind == "convolutional":
            filters, groups = int(keys["filters"]), int(keys.get("groups", 1))
            normalised, padding = keys.get("batch_normalize") == "1", size // 2 * int(keys.get("pad", 0))
            convolution = nn.Conv2d(
                channels, filters, size, stride, padding, groups=groups, bias=not normalised
            )
            return nn.Sequential(
                convolution, nn.BatchNorm2d(filters) if normalised else nn.Identity(), activation
            )
        if kind == "maxpool" and size % 2 == 0 and stride == 1:
            return nn.Sequential(nn.ReplicationPad2d((0, 1, 0, 1)), nn.MaxPool2d(size, 1))
        if kind == "maxpool":
            return nn.MaxPool2d(size, stride, (size - 1) // 2)
        if kind == "upsample":
            return nn.Upsample(scale_factor=stride)
        if kind == "dropout":
            return nn.Dropout(float(keys["probability"]))
        if kind in ("route", "shortcut", "yolo", "region"):
            return activation
        raise SystemExit(f"the PyTorch peer has no [{kind}]")

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        values = {-1: x}
        for number, layer in enumerate(self.layers):
            first, *others = parts = [values[source] for source in self.sources[number]]
            if self.kinds[number] == "shortcut":
                first = sum(others, first)
            elif self.kinds[number] == "route":
                if groups := int(self.keys[number].get("groups", 0)):
                    parts = [part.chunk(groups, 1)[int(self.keys[number]["group_id"])] for part in parts]
                first = torch.cat(parts, 1) if others else parts[0]
            values[number] = layer(first)
        return torch.stack([values[output].float().sum() for output in self.outputs]).sum()


def torch_steps(model: _core.Model, batch: int, device: str, layout: torch.memory_format) -> Steps:
    network = TorchNetwork(model).to(device, memory_format=layout)  # type: ignore[call-overload]
    x = torch.rand(batch, model.channels, model.height, model.width, device=device).contiguous(
        memory_format=layout
    )

    forward = torch.compile(network, mode="reduce-overhead", dynamic=False) if device == "cuda" else network

    def steps(count: int) -> None:
        for _ in range(count):
            network.zero_grad()
            with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
                loss = forward(x)
            loss.backward()
        if device == "cuda":
            torch.cuda.synchronize()

    return steps


def make_trainer(model: _core.Model, args: argparse.Namespace) -> _core.Trainer:
    """With a cached set of pictures of FDDB's size, each with two boxes."""
    trainer = _core.Trainer(
        model,
        None,
        gpu=0 if args.device == "cuda" else -1,
        precision=args.precision or ("bf16" if args.device == "cuda" else "fp32"),
        threads=args.threads,
        kernels=args.kernels,
        library_folders=[os.fsencode(folder) for folder in nvidia_library_folders()],
    )
    random = np.random.default_rng(0)
    boxes = random.uniform([0, 0, 0.2, 0.2, 0.1, 0.1], [0, 0, 0.8, 0.8, 0.4, 0.4], (2 * IMAGES, 6))
    boxes[:, 0] = np.arange(2 * IMAGES) // 2
    trainer.set_labels(IMAGES, boxes)
    picture = random.integers(0, 256, (400, 450, model.channels), np.uint8)
    for index in range(IMAGES):
        trainer.cache_image(index, picture)
    return trainer


def own_steps(trainer: _core.Trainer) -> Steps:
    def steps(count: int) -> None:
        reports = [report for _ in range(count) for report in trainer.step({})] + trainer.finish()
        if not np.isfinite(reports[-1].loss):
            raise SystemExit("the loss is not finite")

    return steps


def median_seconds(trainers: list[Steps], rounds: int, count: int) -> list[float]:
    """They take turns, so that a busy machine slows them alike. The first round warms up."""
    samples: list[list[float]] = [[] for _ in trainers]
    for _ in range(rounds + 1):
        for steps, own in zip(trainers, samples, strict=True):
            began = time.perf_counter()
            steps(count)
            own.append((time.perf_counter() - began) / count)
    return [statistics.median(own[1:]) for own in samples]


def show_kernels(steps: Steps, count: int) -> None:
    """A kernel that starts early is counted from the end of the one before it."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        steps(count)
    totals: dict[str, list[float]] = defaultdict(list)
    done = 0.0
    for event in sorted(profile.events() or [], key=lambda event: event.time_range.end):
        if event.device_type.name == "CUDA":
            names = re.findall(
                r"(?:cuda|training|namespace\))::([a-z_0-9]+)\b(?!::)|training::([A-Z]\w+) const&", event.name
            )
            label = " ".join(dict.fromkeys(name or op for name, op in names)) or event.name
            totals[label[:90]].append(event.time_range.end - max(done, event.time_range.start))
            done = event.time_range.end
    for label, times in sorted(totals.items(), key=lambda item: -sum(item[1])):
        print(f"  {sum(times) / count:8.1f} us  {len(times) / count:5.1f} x  {label}")


def step_time(seconds: float, batch: int) -> str:
    return f"{seconds * 1e3:8.2f} ms {batch / seconds:9,.1f} images/s"


def compare(name: str, args: argparse.Namespace) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        found = find_model(name, Path(folder))
    settings = f"batch={args.batch}\nsubdivisions=1\n" if args.batch else ""
    settings += f"width={args.size}\nheight={args.size}\n" if args.size else ""
    text = re.sub(r"(?m)^\[net\]\s*", f"[net]\n{settings}", found.cfg.read_text(errors="replace"), count=1)
    model = _core.Model(re.sub(r"(?m)^random\s*=.*", "", text), name)
    trainer = make_trainer(model, args)
    # On a GPU channels last is always PyTorch's faster layout. On a CPU it depends on the network.
    layouts = [torch.channels_last] + [torch.contiguous_format] * (args.device == "cpu")
    peers = [] if args.alone else [torch_steps(model, trainer.batch, args.device, one) for one in layouts]
    count = 20 if args.device == "cuda" else 1
    ours, *theirs = median_seconds([own_steps(trainer), *peers], args.rounds, count)
    print(f"{found.name}, {model.width}x{model.height}, batch {trainer.batch}, {trainer.description}")
    print(f"  duskdet {step_time(ours, trainer.batch)}, {trainer.peak_bytes / 1e9:.2f} GB")
    if theirs:
        print(
            f"  PyTorch {step_time(min(theirs), trainer.batch)}: duskdet is {min(theirs) / ours:.2f}x as fast"
        )
    if args.profile:
        show_kernels(own_steps(trainer), count)
    return not theirs or min(theirs) / ours >= MIN_RATIO[args.device]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL", help="a name from the test data, or a cfg")
    parser.add_argument("--device", choices=MODELS, default="cpu")
    parser.add_argument("--precision", choices=("fp32", "fp16", "bf16"), help="of duskdet")
    parser.add_argument("--kernels", default="")
    parser.add_argument("--threads", type=int, default=_core.default_threads())
    parser.add_argument("--batch", type=int, help="default: the cfg's")
    parser.add_argument("--size", type=int, help="the input's side (default: the cfg's)")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--alone", action="store_true", help="leave PyTorch out")
    parser.add_argument("--profile", action="store_true", help="list the GPU's kernels by time")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    torch.backends.cudnn.benchmark = True
    results = [compare(name, args) for name in args.models or MODELS[args.device]]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
