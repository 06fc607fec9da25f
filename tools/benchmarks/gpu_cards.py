"""The mma.sync kernels, with the GPU held to what an Ampere or a Turing card can do."""

import statistics
import subprocess
from pathlib import Path

from benchmark_models import GPU_BASELINES, BenchmarkModel
from gpu_network import REPEATS, Row, load
from targets import print_table

ROOT = Path(__file__).resolve().parents[2]
CARDS = "ampere", "turing"


def measure_peak(scratch: Path) -> float:
    program, source = scratch / "peak_mma", Path(__file__).with_name("peak_mma.cu")
    flags = ["-std=c++20", "-O3", "--expt-relaxed-constexpr", "-arch=native"]
    subprocess.run(["nvcc", *flags, f"-I{ROOT}/cuda", f"-I{ROOT}/csrc", source, "-o", program], check=True)
    return float(subprocess.check_output([program]))


def report_cards(models: list[BenchmarkModel], peers: list[Row], scratch: Path) -> None:
    """`peers` are the rows of the part `network`, if that has run."""
    peak = measure_peak(scratch)
    compiled = {(row.name, row.batch): row.compiled for row in peers}
    rows, means = [], []
    for batch, repeats in REPEATS.items():
        leads = []
        for model in models:
            shape = batch, model.width, model.height, repeats
            ampere, turing = (load(model, kernels=card)[1].profile(*shape) for card in CARDS)
            share = sum(step.flops for step in ampere.steps) / ampere.seconds / peak
            lead = compiled.get((model.name, batch), 0) / ampere.seconds
            leads += [lead] * (lead > 0 and model.name in GPU_BASELINES)
            times = (f"{1e3 * one.seconds:.3f}" for one in (ampere, turing))
            rows.append([model.label, str(batch), *times, f"{share:.0%}", f"{lead:.2f}×" if lead else ""])
        if leads:
            means.append(
                f"Batch {batch}, geometric mean of {len(leads)}: {statistics.geometric_mean(leads):.2f}×"
            )
    header = [
        "Model",
        "Batch",
        "As an Ampere, ms",
        "As a Turing, ms",
        "Ampere's share of the peak",
        "Speed-up",
    ]
    print_table(f"Untuned. The peak of mma.sync is {peak / 1e12:.0f} TFLOP/s", header, rows)
    print(*means, sep="\n", flush=True)
