"""Time duskdet on a GPU beside PyTorch, and measure the whole path from files to boxes.

    python tools/benchmarks/benchmark_gpu.py [--profile] [--chart FILE] [--only PART ...] [--models NAME ...]

The parts are `network` (with the peers; several minutes, most of it torch.compile), `cards`, `int8`,
`latency`, `calls`, `nms`, `start`, `folder` and `accuracy`.
The models and images come from the test data: see benchmark_models.py.
"""

import argparse
import json
import tempfile
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import gpu_calls
import gpu_cards
import gpu_int8
import gpu_network
import gpu_pipeline
from benchmark_models import GPU_BASELINES, OTHERS, find_model
from duskdet import _core

PARTS = "network", "cards", "int8", "latency", "calls", "nms", "start", "folder", "accuracy"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=PARTS)
    parser.add_argument("--models", nargs="+", default=[*GPU_BASELINES, *OTHERS])
    parser.add_argument("--no-peers", action="store_true", help="leave PyTorch out")
    parser.add_argument("--max-autotune", action="store_true", help="let torch.compile freeze and tune: slow")
    parser.add_argument("--profile", action="store_true", help="print each kernel's time and its roofline")
    parser.add_argument("--chart", type=Path, help="draw the network times into this file")
    parser.add_argument("--json", type=Path, help="write the network times into this file")
    parser.add_argument("--scratch", type=Path, help="keep the seeded weights here")
    args = parser.parse_args()
    if args.chart and args.no_peers:
        parser.error("the chart compares with the peers, so it cannot go with --no-peers")
    survey = _core.survey_gpus()
    if not survey.devices:
        raise SystemExit(f"no GPU: {survey.problem}")
    card = survey.devices[0].name
    print(card, _core.build_info(), flush=True)

    with tempfile.TemporaryDirectory() as temporary:
        scratch = args.scratch or Path(temporary)
        models = [find_model(name, scratch) for name in args.models]
        rows: list[gpu_network.Row] = []

        def network() -> None:
            rows[:] = gpu_network.measure(
                models,
                Path(temporary),
                peers=not args.no_peers,
                peer_at_best=args.max_autotune,
                profile=args.profile,
            )
            gpu_network.print_table(rows)
            if args.json:
                args.json.write_text(json.dumps([asdict(row) for row in rows], indent=1))
            if args.chart:
                gpu_network.draw_chart(rows, card, args.chart)
            gpu_network.check_outputs(rows)

        parts: dict[str, Callable[[], None]] = {
            "network": network,
            "cards": lambda: gpu_cards.report_cards(models, rows, Path(temporary)),
            "int8": lambda: gpu_int8.report_int8(models),
            "latency": lambda: gpu_pipeline.report_latency(scratch),
            "calls": lambda: gpu_calls.report_calls(scratch),
            "nms": gpu_calls.report_nms,
            "start": lambda: gpu_pipeline.report_start(scratch),
            "folder": gpu_pipeline.report_folder,
            "accuracy": gpu_pipeline.report_accuracy,
        }
        for name in args.only or parts:
            parts[name]()


if __name__ == "__main__":
    main()
