"""Measure what a call through libduskdet costs beyond the engine's own time.

python tools/benchmarks/benchmark_c_library.py LIBDUSKDET.so [--device cuda] [--calls 400]

Calls of `duskdet_detect` take turns with calls of the engine in the Python module, on the built-in model and
the sample photograph. Both must come from the same commit.
"""

import argparse
import ctypes
import os
import statistics
import sys
from pathlib import Path

from cpu_worker import seconds_of
from duskdet._image.loading import load_image
from duskdet._inference.engine import LoadedModel
from duskdet._models.catalog import BUILT_IN, SAMPLE_PHOTO
from targets import Target, exit_status

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests/support"))
from c_interface import Library, image_of  # type: ignore[import-not-found]

MAX_RATIO = 1.02
# Where a model's memory happens to lie changes its time by more than the limit, so each side loads several.
LOADS = 8


def paired_seconds(library: Library, device: str, threads: int, calls: int) -> list[tuple[float, float]]:
    """The times of the C call and of the engine's, on freshly loaded models."""
    pixels = load_image(SAMPLE_PHOTO)
    image, results = ctypes.byref(image_of(pixels)), ctypes.c_void_p()
    detector = library.load(*BUILT_IN, device=os.fsencode(device), threads=threads)
    loaded = LoadedModel(BUILT_IN.cfg, BUILT_IN.weights, device, threads=threads)
    engine, (width, height), letterbox = (
        loaded.engine,
        (loaded.model.width, loaded.model.height),
        loaded.model.letterbox,
    )

    def through_c() -> None:
        library.check(library.detect(detector, image, 1, None, ctypes.byref(results)))
        library.results_free(results)

    def in_engine() -> None:
        engine.detect(
            [pixels], width=width, height=height, letterbox=letterbox, bgr=True, threshold=0.25, nms=0.45
        )

    through_c()
    in_engine()
    pairs = [(seconds_of(through_c), seconds_of(in_engine)) for _ in range(calls)]
    library.detector_free(detector)
    return pairs


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("library", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--calls", type=int, default=400)
    args = parser.parse_args()
    library, calls = Library(args.library.absolute()), max(1, args.calls // LOADS)
    pairs = [pair for _ in range(LOADS) for pair in paired_seconds(library, args.device, args.threads, calls)]
    of_c, of_engine = (1000 * statistics.median(side) for side in zip(*pairs, strict=True))
    target = Target("C call / engine", [c / own for c, own in pairs], statistics.median, high=MAX_RATIO)
    print(f"C call {of_c:.4f} ms, engine {of_engine:.4f} ms")
    print(*target.row, sep="   ")
    return exit_status([target])


if __name__ == "__main__":
    sys.exit(main())
