"""libduskdet as installed. `DUSKDET_C_PREFIXES` lists the prefixes of one or more builds, as `PATH` does."""

import os
import re
import shlex
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image as Picture

import duskdet
from c_interface import SIGNATURES, Image, Library, StatusError, image_of
from duskdet._models.catalog import BUILT_IN, SAMPLE_PHOTO
from toy_model import board, save_board, write_model

EXAMPLES = Path(__file__).resolve().parents[2] / "docs/examples"
PREFIXES = [Path(one).absolute() for one in os.environ.get("DUSKDET_C_PREFIXES", "").split(os.pathsep) if one]
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
CELLS = [("red", 1, 2), ("white", 7, 0), ("blue", 4, 4)]

pytestmark = pytest.mark.skipif(not PREFIXES, reason="libduskdet is not built: set DUSKDET_C_PREFIXES")
on_each_build = pytest.mark.parametrize("prefix", PREFIXES, ids=lambda prefix: prefix.name)


def library_in(prefix):
    (path,) = prefix.glob("lib*/**/libduskdet.so")
    return path


def run(*words, prefix=None, **environment):
    if prefix:
        environment["LD_LIBRARY_PATH"] = str(library_in(prefix).parent)
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def flags_of(prefix):
    if not shutil.which("pkg-config"):
        pytest.skip("no pkg-config")
    folder = library_in(prefix).parent / "pkgconfig"
    return shlex.split(run("pkg-config", "--cflags", "--libs", "duskdet", PKG_CONFIG_PATH=str(folder)))


def skip_without_gpu_back_end(prefix, device):
    if device == "cuda" and not Library(library_in(prefix)).build_info().contents[1]:
        pytest.skip("built with GPU=OFF")


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """Compiled once, against the first build."""
    program, lib = tmp_path_factory.mktemp("example") / "detect", library_in(PREFIXES[0]).parent
    run(
        "cc",
        "-std=c99",
        *STRICT,
        EXAMPLES / "detect.c",
        f"-I{PREFIXES[0]}/include",
        f"-L{lib}",
        "-lduskdet",
        "-o",
        program,
    )
    return program


@pytest.fixture
def c():
    return Library(library_in(PREFIXES[-1]))


def assert_same(found, expected):
    for boxes, wanted in zip(found, expected, strict=True):
        assert np.array_equal(boxes["xyxy"], wanted.xyxy)
        assert np.array_equal(boxes["score"], wanted.confidence)
        assert np.array_equal(boxes["class_id"], wanted.class_id)


@on_each_build
def test_one_program_gets_python_s_boxes_from_every_build(prefix, device, example, tmp_path):
    skip_without_gpu_back_end(prefix, device)
    Picture.open(SAMPLE_PHOTO).convert("RGB").save(photo := tmp_path / "photo.ppm")
    files = (BUILT_IN.cfg, BUILT_IN.weights, BUILT_IN.names)
    expected = duskdet.Detector(*files, device=device).detect(photo)
    rows = [line.split() for line in run(example, *files, photo, device, prefix=prefix).splitlines()]
    assert [row[0] for row in rows] == list(expected.class_name) == ["face"]
    numbers = np.array([row[1:] for row in rows], float)
    np.testing.assert_allclose(numbers[:, 0], expected.confidence, atol=1e-4)
    np.testing.assert_allclose(numbers[:, 1:], expected.xyxy, atol=0.01)


@on_each_build
def test_the_library_exports_the_header_s_functions_alone_and_needs_only_the_system(prefix):
    header = (prefix / "include/duskdet.h").read_bytes()
    assert header == (PREFIXES[0] / "include/duskdet.h").read_bytes()
    declared = set(re.findall(r"(duskdet_\w+)\(", header.decode()))
    exported = {
        line.split()[-1] for line in run("nm", "-D", "--defined-only", library_in(prefix)).splitlines()
    }
    assert exported == declared == {f"duskdet_{name}" for name in SIGNATURES}
    needed = re.findall(r"NEEDED +(?:lib)?([\w+]+)", run("objdump", "-p", library_in(prefix)))
    assert "c" in needed
    assert set(needed) <= {"c", "m", "dl", "rt", "pthread", "stdc++", "gcc_s", "ld"}


def test_the_cpp_header_compiles_by_pkg_config_and_throws(toy):
    Path("main.cpp").write_text("""
        #include <duskdet.hpp>
        #include <iostream>
        int main() {
          duskdet::Detector detector("toy.cfg", "toy.weights", "toy.names");
          const unsigned char red[] = {0, 0, 255};
          const std::vector<duskdet::Box> boxes = detector.detect({red, 0, 1, 1, 3, DUSKDET_HOST_MEMORY});
          std::cout << boxes.size() << detector.names()[boxes[0].class_id];
          try {
            duskdet::Detector("toy.cfg", "absent.weights");
          } catch (const duskdet::Error& error) {
            std::cout << error.code() << error.what();
          }
        }""")
    run("c++", "-std=c++11", *STRICT, "main.cpp", *flags_of(PREFIXES[0]), "-o", "main")
    assert re.fullmatch("64red2.*absent.weights.*", run("./main", prefix=PREFIXES[-1]))


def test_the_examples_build_with_the_cmake_package(toy):
    if not shutil.which("cmake"):
        pytest.skip("no cmake")
    run("cmake", "-S", EXAMPLES, "-B", "build", f"-DCMAKE_PREFIX_PATH={PREFIXES[0]}")
    run("cmake", "--build", "build")
    save_board("a.ppm", ("green", 1, 2))
    assert run("build/detect", *toy.files, "a.ppm", "cpu") == "green 0.8808 8.00 16.00 16.00 24.00\n"
    if Path("build/draw_boxes").exists():
        assert run("build/draw_boxes", *toy.files, "a.ppm", "drawn.png").startswith("green 0.88")
        assert np.array(Picture.open("drawn.png"))[25, 12].tolist() == [0, 255, 0]


@pytest.mark.parametrize(
    ("loading", "detecting"),
    [
        ({}, {}),
        ({"letterbox": 1}, {"threshold": 0.8}),
        ({"width": 128, "height": 64}, {"nms_across_classes": 1}),
    ],
)
def test_many_images_with_strides_and_options_give_python_s_boxes(loading, detecting, c, toy):
    wide = board(*CELLS, width=200, height=90)
    arrays = [board(*CELLS), wide[:, :77], wide[::-1], board(), *(board(("green", i, i)) for i in range(7))]
    python = toy.load(size=(loading.get("width", 64), 64), letterbox=loading.get("letterbox"))
    detector = c.load(*toy.files, threads=8, **loading)
    expected = python.detect_batch(arrays, **detecting)
    assert_same(c.boxes(detector, list(map(image_of, arrays)), **detecting), expected)
    reversed_colours = np.ascontiguousarray(arrays[0][:, :, ::-1])
    assert_same(c.boxes(detector, [image_of(reversed_colours)], channel_order=1, **detecting), expected[:1])
    assert c.boxes(detector, []) == []
    c.detector_free(detector)


def test_threads_share_a_detector(c, toy):
    detector, arrays = c.load(*toy.files), [board(("red", i % 8, i // 8)) for i in range(64)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda array: c.boxes(detector, [image_of(array)])[0], arrays))
    assert_same(found, toy.load().detect_batch(arrays))


def test_a_program_with_an_older_header_gets_defaults_for_the_later_options(c, toy):
    detector, image = c.load(*toy.files, struct_size=16, width=-7), board(("white", 1, 1))
    assert c.detector_width(detector) == 64
    assert len(c.boxes(detector, [image_of(image)], nms_across_classes=1)[0]) == 1
    assert len(c.boxes(detector, [image_of(image)], nms_across_classes=1, struct_size=16)[0]) == 3


def test_a_detector_describes_itself_and_gives_each_warning_once(c, tmp_path):
    toy = write_model(tmp_path, net="leter_box=1")
    toy.cfg.write_bytes(b"\xef\xbb\xbf" + toy.cfg.read_bytes().replace(b"\n", b"\r\n"))
    toy.names.write_bytes("\ufeffrød\r\n\r\n green \r\nblue\r\n\r\n".encode())
    detector = c.load(*toy.files)
    names = [
        c.detector_class_name(detector, index) for index in range(-1, c.detector_class_count(detector) + 1)
    ]
    assert names == [None, "rød".encode(), b"green", b"blue", None]
    assert c.detector_class_name(c.load(toy.cfg, toy.weights), 2) == b"2"
    assert (c.detector_device(detector), c.detector_precision(detector)) == (b"cpu", b"fp32")
    assert (c.detector_height(detector), c.detector_channels(detector)) == (64, 3)
    assert b"letter_box" in c.detector_next_warning(detector)
    assert c.detector_next_warning(detector) is c.detector_cuda_stream(detector) is None
    assert c.build_info().contents[0].decode() == duskdet.__version__


def test_weights_that_end_in_zeros_are_doubted(c, tmp_path):
    (cut := tmp_path / "cut.weights").write_bytes(BUILT_IN.weights.read_bytes()[:-20_000] + bytes(20_000))
    assert c.detector_next_warning(c.load(BUILT_IN.cfg, BUILT_IN.weights)) is None
    assert b"cut.weights ends in nothing but zeros" in c.detector_next_warning(c.load(BUILT_IN.cfg, cut))


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        (("absent.cfg", "toy.weights"), {}, "2: cannot read absent.cfg"),
        (("toy.cfg", "absent.weights"), {}, "2: .*absent.weights"),
        (("toy.weights", "toy.cfg"), {}, "2: toy.weights is not UTF-8 text"),
        (("utf16.cfg", "toy.weights"), {}, "2: utf16.cfg is not UTF-8 text"),
        (("toy.names", "toy.weights"), {}, "3: .*toy.names"),
        (("toy.cfg", "toy.names"), {}, "4: .*toy.names"),
        (("toy.cfg", "toy.weights", "toy.data"), {}, "9: toy.data is not a plain list"),
        (("toy.cfg", "toy.weights", "data.yaml"), {}, "9: data.yaml is not a plain list"),
        (("toy.cfg", "toy.weights", "two.names"), {}, "9: two.names has 2 names, but the model has 3"),
        (("toy.cfg", "toy.weights", "latin.names"), {}, "9: latin.names is not UTF-8"),
        (("toy.cfg", "toy.weights", "gbk.names"), {}, "9: gbk.names is not UTF-8"),
        (("toy.cfg", "toy.weights"), {"reserved": 1}, "1: .*reserved"),
        ((None, "toy.weights"), {}, "1: .*NULL"),
        (("toy.cfg", "toy.weights"), {"device": b"gpu"}, "1: device must be"),
        (("toy.cfg", "toy.weights"), {"device": b"cuda:99"}, "7: .*cuda:99"),
        (("toy.cfg", "toy.weights"), {"precision": b"fp16"}, "7: .*cannot run fp16"),
        (("toy.cfg", "toy.weights"), {"width": -1}, "1: the size must be positive"),
        (("toy.cfg", "toy.weights"), {"threads": -1}, "1: threads must be"),
        (("toy.cfg", "toy.weights"), {"struct_size": 0}, "1: .*_INIT"),
        (("toy.cfg", "toy.weights"), {"struct_size": 512}, "1: .*later duskdet.h"),
    ],
)
def test_a_mistake_in_loading_is_a_code_with_a_message(files, options, message, c, toy):
    Path("utf16.cfg").write_text(toy.cfg.read_text(), "utf-16")
    Path("data.yaml").write_text("train: a\nval: b\nnames: [x, y, z]\n")
    Path("two.names").write_text("red\ngreen\n")
    Path("latin.names").write_text("red\ngreen\ncafé", "latin-1")
    Path("gbk.names").write_text("红色\n绿色\n蓝色\n", "gbk")
    with pytest.raises(StatusError, match=f"^{message}"):
        c.load(*files, **options)


@pytest.mark.parametrize(
    ("fields", "options", "message"),
    [
        ({"pixels": None}, {}, "5: image 1 is empty"),
        ({"height": 0}, {}, "5: image 1 is empty"),
        ({"channels": 4}, {}, "5: image 1 has 4 channels"),
        ({"stride": 64}, {}, "5: .*stride in bytes"),
        ({"memory": 1}, {}, "5: .*on the CPU"),
        ({"memory": 2}, {}, "5: .*memory must be"),
        ({}, {"threshold": 25}, "1: threshold must be"),
        ({}, {"nms": float("nan")}, "1: nms must be"),
        ({}, {"channel_order": 2}, "1: channel_order must be"),
    ],
)
def test_a_mistake_in_detecting_is_a_code_and_the_detector_still_works(fields, options, message, c, toy):
    detector, array = c.load(*toy.files), board(("red", 1, 1))
    wrong = image_of(array)
    for name, value in fields.items():
        setattr(wrong, name, value)
    with pytest.raises(StatusError, match=f"^{message}"):
        c.boxes(detector, [image_of(array), wrong], **options)
    assert len(c.boxes(detector, [image_of(array)])[0]) == 1


def test_null_handles_are_harmless(c):
    assert c.detect(None, None, 0, None, None) == c.detector_load(None, None, None, None, None) == 1
    with pytest.raises(StatusError, match="NULL"):
        c.boxes(None, [])
    assert (c.detector_class_count(None), c.results_count(None, 0), c.detector_device(None)) == (0, 0, None)
    c.detector_free(None), c.results_free(None)


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True)
def test_images_on_the_gpu_beside_one_on_the_host(device, c, toy):
    torch = pytest.importorskip("torch")
    skip_without_gpu_back_end(PREFIXES[-1], device)
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU that PyTorch can use")
    detector, wide = c.load(*toy.files, device=b"cuda"), board(*CELLS, width=200)
    with torch.cuda.stream(torch.cuda.ExternalStream(c.detector_cuda_stream(detector))):
        tensor = torch.from_numpy(wide).cuda(non_blocking=True)
    images = [Image(tensor.data_ptr(), 600, width, 64, 3, 1) for width in (64, 200)] + [image_of(wide)]
    assert_same(c.boxes(detector, images), toy.load(device="cuda").detect_batch([wide[:, :64], wide, wide]))
