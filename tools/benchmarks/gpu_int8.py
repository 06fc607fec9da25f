"""The network alone in int8 beside fp16, on each family of kernels."""

from benchmark_models import BenchmarkModel
from duskdet._quantization.ranges import calibrate
from gpu_cards import CARDS
from gpu_network import REPEATS, load, noise
from targets import print_table


def report_int8(models: list[BenchmarkModel]) -> None:
    """Every layer is quantised, with the ranges that one image of noise gives."""
    rows = []
    for model in models:
        parsed, engine = load(model)
        layers = [one.for_core() for one in calibrate(engine, parsed, model.weights, [noise(model, 1)])]
        for kernels in "own", *CARDS:
            fp16 = load(model, kernels=kernels)[1]
            int8 = load(model, kernels=kernels, precision="int8", calibration=layers)[1]
            cells = []
            for batch, repeats in REPEATS.items():
                slow, fast = (
                    one.profile(batch, model.width, model.height, repeats).seconds for one in (fp16, int8)
                )
                cells += [f"{1e3 * slow:.3f}", f"{1e3 * fast:.3f}", f"{slow / fast:.2f}×"]
            rows.append([model.label, kernels, *cells])
    columns = [f"{what} at batch {batch}" for batch in REPEATS for what in ("fp16", "int8", "Gain")]
    print_table("Untuned, in milliseconds", ["Model", "Kernels", *columns], rows)
