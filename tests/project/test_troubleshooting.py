"""Each mistake gives the message under which the troubleshooting page lists it."""

import io
import re
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from duskdet import _core
from labelled_sets import command
from toy_model import board, save_board

ROOT = Path(__file__).resolve().parents[2]
PAGE = ROOT / "docs" / "troubleshooting.md"
NOISE = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)


def detect(source="a.png", *flags, device="cpu"):
    words = ["toy.cfg", "toy.weights", source, "--names", "toy.names", "--device", device, *flags]
    return command("detect", *words, "-dont_show")


def with_cfg(old, new, *flags):
    Path("toy.cfg").write_text(Path("toy.cfg").read_text().replace(old, new))
    return detect("a.png", *flags)


def with_file(name, content, source=None, *flags):
    Path(name).write_bytes(content)
    return detect(source or name, *flags)


def with_weights(change):
    return with_file("toy.weights", change(Path("toy.weights").read_bytes()), "a.png")


def encoded(pixels, kind, **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def two_pictures(kind):
    return encoded(NOISE, kind, save_all=True, append_images=[Image.fromarray(~NOISE)])


def label_beside_its_image():
    Path("labels").mkdir(), Path("labels/b.txt").write_text("")
    return detect(save_board("images/b.png"), "--labels", "images")


def five_bands():
    """Pillow writes four bands at most, so a wider grey picture is given another layout."""
    content = encoded(np.tile(NOISE[:, :, 0], 5), "TIFF", tiffinfo={277: 1, 338: (0, 0)})
    for tag, kind, old, new in ((256, 4, 320, 64), (262, 3, 1, 2), (277, 3, 1, 5)):
        entries = (np.array([tag, kind, 1, 0, value, 0], "<u2").tobytes() for value in (old, new))
        content = content.replace(*entries)
    return content


def jpeg_with_a_false_marker():
    content = encoded(NOISE, "JPEG", restart_marker_rows=1)
    return content.replace(b"\xff\xd1", b"\xff\xd5")


def half_a_video():
    writer = cv2.VideoWriter("clip.avi", cv2.VideoWriter.fourcc(*"MJPG"), 10, (64, 64))
    for _ in range(20):
        writer.write(NOISE)
    writer.release()
    content = Path("clip.avi").read_bytes()
    return with_file("clip.avi", content[: len(content) // 2])


def detect_without_opencv():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "cv2", None)
        return with_file("grey.png", encoded(NOISE[:, :, 0], "PNG"))


SECOND_LAYER = "[convolutional]\nfilters=8\nsize=1\nactivation=linear\n[yolo]"
DOWN_AND_UP = "[maxpool]\nsize=2\nstride=2\n[upsample]\n[route]\nlayers=-1,0\ngroups=2\n[yolo]"

MISTAKES = {
    "has N bytes, but ... needs M": lambda: with_weights(lambda content: content[:-100]),
    "It is a backbone": lambda: with_cfg("[yolo]", SECOND_LAYER),
    "is not a Darknet weights file": lambda: with_weights(lambda _: b"PK\3\4" + bytes(100)),
    "looks like a web page": lambda: with_file("toy.cfg", b"<!DOCTYPE html>\n<html>", "a.png"),
    "holds NaN, infinity or a negative variance": lambda: with_weights(lambda old: old[:-4] + b"\xff" * 4),
    "Set filters=N here": lambda: with_cfg("classes=3", "classes=2"),
    "does not fit at input size": lambda: with_cfg("[yolo]", DOWN_AND_UP, "--size", "72"),
    "unknown section": lambda: with_cfg("[yolo]", "[yollo]"),
    "unknown activation": lambda: with_cfg("linear", "liner"),
    "does not run Darknet's [...] layer": lambda: with_cfg("[yolo]", "[lstm]\n[yolo]"),
    "does not support": lambda: with_cfg("filters=8", "filters=8\nxnor=1"),
    "is ignored": lambda: with_cfg("width=64", "width=64\nletter_box 1"),
    "is set twice": lambda: with_cfg("width=64", "width=64\nwidth=32"),
    "has N names, but ... has M classes": lambda: with_file("toy.names", b"red, green, blue", "a.png"),
    "does not exist. Did you mean": lambda: with_file("list.txt.txt", b"a.png", "list.txt"),
    "none of its N images was found": lambda: with_file("list.txt", b"/gone/b.png\n/gone/c.png"),
    "is cut off or damaged": lambda: with_file("b.jpg", encoded(NOISE, "JPEG")[:1000]),
    "in a format that cannot be read": lambda: with_file("b.heic", b"\0\0\0\x18ftypheic" + bytes(200)),
    "cannot be opened": lambda: with_file("clip.mp4", b"\0\0\0\x18ftypmp42" + bytes(200)),
    "ended after N of M frames": half_a_video,
    "cannot be written": lambda: detect("a.png", "--json", "a.png/found.json"),
    "the limit is": lambda: detect(save_board("b.png", width=900, height=900), "--tile", "4"),
    "is not UTF-8": lambda: with_file("toy.names", "rød\ngrøn\nblå".encode("cp1252"), "a.png"),
    "is not valid YAML": lambda: with_file("d.yaml", b"names:\n\t0: a", "a.png", "--names", "d.yaml"),
    "would overwrite": lambda: detect("a.png", "--json", "toy.names"),
    "lies among the sources": lambda: detect(save_board("a.jpg") and save_board("a.tif"), "--save", "."),
    "in place of the labels": label_beside_its_image,
    "fill a sliver of their range": lambda: with_file("b.png", encoded(NOISE[:, :, 0].astype("u2"), "PNG")),
    "has several pages": lambda: with_file("b.tif", two_pictures("TIFF")),
    "has several frames": lambda: with_file("b.gif", two_pictures("GIF")),
    "starts with a small preview": lambda: with_file("b.tif", encoded(NOISE, "TIFF", tiffinfo={254: 1})),
    "bands, of which only": lambda: with_file("b.tif", five_bands()),
    "only through transparency": lambda: with_file(
        "b.png", encoded(np.dstack([board(), NOISE])[..., :4], "PNG")
    ),
    "parts of the picture may be wrong": lambda: with_file("b.jpg", jpeg_with_a_false_marker()),
    "OpenCV cannot be imported": detect_without_opencv,
}


def assert_listed_and_said(quotation, outcome):
    assert f"`{quotation}`" in PAGE.read_text("utf-8")
    pattern = re.sub(r"\b[NM]\b", r"[\\d,]+", re.escape(quotation)).replace(re.escape("..."), ".*")
    assert re.search(pattern, outcome.err), outcome.err


@pytest.fixture(autouse=True)
def _a_model_and_a_picture(toy):
    save_board("a.png", ("red", 1, 1))


@pytest.mark.parametrize("quotation", MISTAKES)
def test_a_mistake_gives_its_message(quotation):
    assert_listed_and_said(quotation, MISTAKES[quotation]())


def test_the_other_messages_stand_in_the_source():
    """They need a GPU, a camera, a server or a second run, and are provoked by the tests of those."""
    files = (file for top in ("python", "csrc", "cuda") for file in (ROOT / top).rglob("*"))
    source = "".join(file.read_text("utf-8") for file in files if file.suffix in (".py", ".cpp", ".cu"))
    first_cells = "".join(re.findall(r"(?m)^\|[^|]*", PAGE.read_text("utf-8")))
    others = set(re.findall("`([^`]+)`", first_cells)) - set(MISTAKES)
    assert others and [quotation for quotation in others if quotation not in source] == []


def test_asking_a_cpu_build_for_a_gpu():
    if "no GPU support" not in _core.survey_gpus().problem:
        pytest.skip("this is a GPU build")
    assert_listed_and_said("this build of duskdet has no GPU support", detect(device="cuda"))


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
@pytest.mark.parametrize(
    ("precision", "quotation"), [("auto", "overflows 16 bits"), ("fp16", "beyond 65504")]
)
def test_weights_too_large_for_fp16(precision, quotation, device):
    content = Path("toy.weights").read_bytes()
    Path("toy.weights").write_bytes(content[:-4] + np.float32(1e6).tobytes())
    assert_listed_and_said(quotation, detect("a.png", "--precision", precision, device=device))
