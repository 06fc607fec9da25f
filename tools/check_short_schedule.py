"""Check that a short schedule which `init` writes trains, and say how well.

  python tools/check_short_schedule.py raccoon/ yolov4.cfg --batch 32 --iterations 120 [--set clip_norm=0]

The exit status is 1 if the run diverges.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import duskdet
from duskdet._data.cfg_editor import NET, CfgEditor


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", help="labelled images, as `init` takes them")
    parser.add_argument("cfg", type=Path)
    parser.add_argument("weights", nargs="?")
    parser.add_argument("--layout", default="voc")
    parser.add_argument("--batch", default="32")
    parser.add_argument("--iterations", default="120")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--set", nargs="*", default=[], metavar="KEY=VALUE", help="for [net], after `init`")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "set")
        flags = "--model", args.cfg, "--batch", args.batch, "--iterations", args.iterations
        init = sys.executable, "-m", "duskdet", "init", args.layout, args.source, folder, *flags
        subprocess.run(init, check=True, capture_output=True)
        cfg = CfgEditor(folder / args.cfg.name)
        cfg.set_keys({NET: dict(setting.split("=") for setting in args.set)})
        cfg.path.write_text(cfg.text, "utf-8")
        steps: list[duskdet.Step] = []
        try:
            run = duskdet.train(
                folder / "obj.data",
                cfg.path,
                args.weights,
                clear=True,
                evaluate=True,
                seed=args.seed,
                threads=args.threads,
                on_step=steps.append,
            )
            outcome, status = f"mAP@0.5 {run.map50:.1%}", 0
        except duskdet.Error as error:
            outcome, status = str(error), 1
    losses = " ".join(f"{step.loss:.3g}" for step in steps[:: max(len(steps) // 8, 1)])
    print(f"{args.cfg.name}, {args.iterations} iterations {' '.join(args.set)}: losses {losses}; {outcome}")
    return status


if __name__ == "__main__":
    sys.exit(main())
