"""Train the built-in face model, from the published FDDB folder to its files and its scores.

  python tools/recipes/train_face_model.py choose FDDB OUT   trains on folds 1-6, and scores on 7-8
  python tools/recipes/train_face_model.py final FDDB OUT    trains on folds 1-8, and scores once on 9-10

`choose` never reads folds 9 and 10. `final` writes OUT/face.cfg, face.weights and face.names, the files of
python/duskdet/_builtin.
"""

import argparse
import functools
import itertools
import multiprocessing
import shutil
import time
from collections.abc import Sequence
from pathlib import Path

import cv2

import duskdet
from duskdet._data.anchors import format_anchors
from duskdet._data.cfg_editor import NET, CfgEditor, find_cfg
from duskdet._data.formats import fddb
from duskdet._data.importing import import_data_set
from duskdet._data.labels import format_labels
from face_variants import Photo, make_variant

FOLDS = {"choose": (range(1, 7), range(7, 9)), "final": (fddb.TRAINING_FOLDS, fddb.VALIDATION_FOLDS)}
# Each photograph is listed so many times, beside its altered copies.
ORIGINALS, COPIES = 4, 12
# Settled by `choose`: the input size for detection, and a factor on the anchors and so on every box.
SIDE, BOX_SCALE = 416, 0.95
SIDES, BOX_SCALES = (416, 448, 480), (1.0, 0.95, 0.9)


def prepare(source: Path, folder: Path, stage: str, copies: int) -> Path:
    """A training folder with the altered copies in its list. One that is already there is used again."""
    listing, finished = folder / "train.txt", folder / "finished"
    if not finished.exists():
        shutil.rmtree(folder, ignore_errors=True)
        import_data_set(source, folder, layout="fddb")
        folds = fddb.find_folds(source.rglob("*.txt"))
        train, valid = (
            {
                f"images/{name}.jpg": rows
                for fold in part
                for name, rows in fddb.read_ellipses(folds[fold]).items()
            }
            for part in FOLDS[stage]
        )
        (folder / "valid.txt").write_text("".join(f"{name}\n" for name in valid))
        photos = [Photo(folder / name, ellipses) for name, ellipses in train.items()]
        (folder / "variants").mkdir()
        write = functools.partial(write_variant, photos, folder)
        with multiprocessing.Pool(duskdet._core.default_threads(), cv2.setNumThreads, [1]) as pool:
            variants = pool.map(write, range(copies * len(photos)))
        listing.write_text("".join(f"{name}\n" for name in train) * ORIGINALS + "".join(variants))
        finished.touch()
    return folder / "obj.data"


def write_variant(photos: Sequence[Photo], folder: Path, number: int) -> str:
    picture, labels = make_variant(photos, number)
    (folder / f"variants/{number}.jpg").write_bytes(picture)
    (folder / f"variants/{number}.txt").write_text(format_labels(labels))
    return f"variants/{number}.jpg\n"


def configured(settings: Sequence[str]) -> CfgEditor:
    """cfg/face.cfg with each KEY=VALUE, which goes into the heads if they have that key, else into [net]."""
    cfg = CfgEditor(find_cfg("face"))
    for key, _, value in (setting.partition("=") for setting in settings):
        heads = [head.layer for head in cfg.model.heads if key in cfg.model.sections[head.layer + 1]]
        cfg.set_keys({layer: {key: value} for layer in heads or [NET]})
    return cfg


def write_for_detection(settings: Sequence[str], side: int, box_scale: float, path: Path) -> Path:
    cfg = configured([*settings, f"width={side}", f"height={side}"])
    anchors = format_anchors([(w * box_scale, h * box_scale) for w, h in cfg.model.heads[0].anchors], 1)
    cfg.set_keys({head.layer: {"anchors": anchors} for head in cfg.model.heads})
    path.write_text(cfg.text)
    return path


def show_step(step: duskdet.Step) -> None:
    if step.iteration % max(1, step.max_batches // 20) == 0:
        print(f"{step.iteration:6}: loss {step.average_loss:.4f}, {step.seconds_left:.0f} s left", flush=True)


def compare_settings(data: Path, weights: Path, args: argparse.Namespace) -> None:
    print("side  box scale  mAP@0.5  rate at 20, 50, 100 and 200 false positives")
    for side, scale in itertools.product(SIDES, BOX_SCALES):
        cfg = write_for_detection(args.set, side, scale, data.with_name("trial.cfg"))
        scores = duskdet.evaluate(data, cfg, weights, metric="fddb", device=args.device)
        rates = "  ".join(f"{scores.figures[f'rate@{count}']:.4f}" for count in (20, 50, 100, 200))
        print(f"{side:4}  {scale:9.2f}  {scores.map50:7.4f}  {rates}", flush=True)


def release(data: Path, weights: Path, args: argparse.Namespace) -> None:
    cfg = write_for_detection(args.set, SIDE, BOX_SCALE, args.out / "face.cfg")
    (args.out / "face.weights").write_bytes(weights.read_bytes())
    shutil.copyfile(data.with_name("obj.names"), args.out / "face.names")
    scores = duskdet.evaluate(data, cfg, weights, metric="fddb", device=args.device, precision="fp32")
    scores.plot(args.out / "face-curves.png")
    print(scores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("stage", choices=FOLDS)
    parser.add_argument("source", type=Path, metavar="FDDB", help="holds FDDB-folds/ and originalPics/")
    parser.add_argument("out", type=Path, metavar="OUT")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="change keys of the cfg")
    parser.add_argument("--copies", type=int, default=COPIES, help="altered copies of each photograph")
    parser.add_argument("--name", help="the trained weights go to OUT/NAME.weights (default: the stage)")
    parser.add_argument("--device", default="auto")
    parts = parser.add_mutually_exclusive_group()
    parts.add_argument("--no-score", action="store_true", help="only train")
    parts.add_argument("--weights", type=Path, help="only score, with these weights of an earlier run")
    args = parser.parse_args()

    began, copies, weights = time.monotonic(), 0 if args.weights else args.copies, args.weights
    data = prepare(args.source, args.out / f"{args.stage}-{copies}-copies", args.stage, copies)
    if weights is None:
        print(f"prepared the images in {time.monotonic() - began:.0f} s", flush=True)
        cfg = data.with_name(f"{args.name or args.stage}.cfg")
        cfg.write_text(configured(args.set).text)
        run = duskdet.train(data, cfg, device=args.device, on_step=show_step)
        weights = shutil.copyfile(run.weights, args.out / f"{cfg.stem}.weights")
        print(f"{weights}: {run.images_per_second:,.0f} images/s, {time.monotonic() - began:.0f} s in all")
    if not args.no_score:
        (compare_settings if args.stage == "choose" else release)(data, weights, args)


if __name__ == "__main__":
    main()
