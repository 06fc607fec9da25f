"""An image gives the same pixels in any form, and a damaged one is never passed off as empty."""

import io
import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps, PngImagePlugin, TiffImagePlugin

import duskdet
from duskdet._image.loading import exif_orientation, load_image
from labelled_sets import command
from toy_model import board, cells_of, save_board

pytestmark = pytest.mark.filterwarnings("error")

CELLS = [("red", 1, 2), ("blue", 6, 3)]
RGB = np.dstack(np.broadcast_arrays(np.arange(48) * 5, np.arange(32)[:, None] * 7, 90)).astype(np.uint8)


def encoded(picture, kind, **options):
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def rgb_of(image, **options):
    return load_image(image, channel_order="rgb", **options).astype(int)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_unless_turned_off(orientation, kind, tmp_path):
    stored = Image.fromarray(RGB)
    stored.getexif()[0x0112] = orientation
    path = tmp_path / "turned"
    path.write_bytes(
        encoded(stored, kind, exif=stored.getexif(), **({} if kind == "TIFF" else {"quality": 100}))
    )
    upright = np.asarray(ImageOps.exif_transpose(stored))
    assert np.abs(rgb_of(path) - upright).max() < 9
    assert np.abs(rgb_of(path, exif=False) - RGB).max() < 9
    turn = exif_orientation(path)
    assert np.array_equal(turn.apply(RGB) if turn else RGB, upright)
    with Image.open(path) as opened:
        assert np.abs(rgb_of(opened) - upright).max() < 9


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        ("L", "PNG"),
        ("L", "JPEG"),
        ("1", "PNG"),
        ("LA", "PNG"),
        ("P", "PNG"),
        ("P", "GIF"),
        ("RGBA", "PNG"),
        ("RGB", "BMP"),
        ("RGB", "PPM"),
        ("CMYK", "TIFF"),
    ],
)
def test_any_mode_matches_its_rgb_copy(mode, kind):
    picture = Image.fromarray(RGB).convert(mode)
    if "A" in mode:
        picture.putalpha(10)
    content = encoded(picture, kind)
    assert np.array_equal(rgb_of(content), Image.open(io.BytesIO(content)).convert("RGB"))


@pytest.mark.parametrize("scale", [1, 257], ids=["8 bits", "16 bits"])
def test_32_bit_integers_are_scaled_by_the_depth_that_they_use(scale):
    picture = Image.fromarray(RGB[:, :, 0].astype(np.int32) * scale)
    for image in (picture, encoded(picture, "TIFF")):
        assert np.array_equal(rgb_of(image)[:, :, 0], RGB[:, :, 0])


@pytest.mark.parametrize(("dtype", "value"), [("i4", -5), ("i4", 70_000), ("f4", 255)])
def test_a_file_of_unknown_range_is_refused(dtype, value):
    with pytest.raises(duskdet.Error, match=f"to {value}, so black and white are not known. Save it"):
        load_image(encoded(Image.fromarray(np.full((4, 4), value, dtype)), "TIFF"))


def test_twelve_bits_stored_as_sixteen_are_pointed_out():
    with pytest.warns(duskdet.DuskdetWarning, match="nearly black"):
        load_image(RGB.astype(np.uint16) * 16)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("channels", [slice(None), 0], ids=["colour", "grey"])
def test_sixteen_bits_are_scaled_by_their_full_range(suffix, channels):
    eight = RGB[:, :, channels]
    content = cv2.imencode(suffix, eight.astype(np.uint16) * 257)[1].tobytes()
    assert np.abs(load_image(content).astype(int) - np.atleast_3d(eight)).max() <= 1


@pytest.mark.parametrize(("mode", "options"), [("CMYK", {}), ("RGB", {"progressive": True})])
def test_cmyk_and_progressive_jpegs_match_the_ordinary_copy(mode, options):
    content = encoded(Image.fromarray(RGB).convert(mode), "JPEG", quality=100, subsampling=0, **options)
    assert np.abs(rgb_of(content) - RGB).max() <= 4


def test_jpegs_decode_as_in_opencv(shared):
    for path in sorted(shared.glob("data/photos/*.jpg")):
        assert np.array_equal(load_image(path), cv2.imread(str(path)))
        assert np.array_equal(load_image(path, 1)[:, :, 0], cv2.imread(str(path), cv2.IMREAD_GRAYSCALE))


JPEG = encoded(Image.fromarray(RGB), "JPEG")


@pytest.mark.parametrize(
    "content",
    [JPEG + b"trailer", JPEG[:-2] + b"\x01" * 9 + JPEG[-2:], JPEG.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1)],
    ids=["after the end", "before the end", "between segments"],
)
def test_a_jpeg_with_stray_bytes_is_used_in_silence(content, capfd):
    assert np.array_equal(load_image(content), load_image(JPEG))
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (JPEG[:-60], "is cut off"),
        (JPEG[:-60] + JPEG[-2:], "is cut off"),
        (JPEG[:100], "is damaged"),
        (encoded(Image.fromarray(RGB), "PNG")[:-40], "is cut off"),
        (b"", r"is empty \(0 bytes\)"),
        (b"<html><body>404", "looks like a web page"),
        (b"\0\0\0\x18ftypheic" + bytes(40), "is .* Convert it to JPEG or PNG"),
        (None, "does not exist"),
    ],
    ids=range(8),
)
def test_an_unreadable_file_is_an_error_alone_and_skipped_in_a_list(content, message, toy):
    if content is not None:
        Path("bad.jpg").write_bytes(content)
    detector, good = toy.load(), save_board("good.png", *CELLS)
    for call in (lambda: detector.detect("bad.jpg"), lambda: detector.detect_batch([good, "bad.jpg"])):
        with pytest.raises(duskdet.Error, match=f"bad.jpg {message}"):
            call()
    with pytest.warns(duskdet.DuskdetWarning) as caught:
        assert [frame.source for frame in detector.stream(["bad.jpg", good])] == ["good.png"]
    assert "bad.jpg" in str(caught[0].message)
    assert "1 of the sources" in str(caught[1].message)


def test_a_cut_off_jpeg_is_refused_even_where_pillow_was_told_to_allow_it(monkeypatch):
    monkeypatch.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", True)
    with pytest.raises(duskdet.Error, match="cut off"):
        load_image(JPEG[:-60])


@pytest.mark.parametrize("letterbox", [False, True])
@pytest.mark.parametrize("shape", [(1, 1), (1, 5000), (5000, 1)])
def test_the_thinnest_images_give_finite_boxes(shape, letterbox, toy):
    image = np.full((*shape, 3), 255, np.uint8)
    found = toy.load(letterbox=letterbox).detect(image, threshold=0.01)
    assert len(found) > 0
    assert ((found.xyxy >= 0) & (found.xyxy <= shape[::-1] * 2)).all()
    assert found.draw(image).shape == image.shape


def huge_png():
    header = b"IHDR" + struct.pack(">IIBBBBB", 25000, 20000, 8, 2, 0, 0, 0)
    small = encoded(Image.fromarray(RGB), "PNG")
    return small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:]


def huge_bmp():
    small = encoded(Image.fromarray(RGB), "BMP")
    return small[:18] + struct.pack("<ii", 25000, 20000) + small[26:]


@pytest.mark.parametrize(
    "image",
    [
        JPEG.replace(struct.pack(">BHH", 8, 32, 48), struct.pack(">BHH", 8, 20000, 25000)),
        huge_png(),
        huge_bmp(),
        np.broadcast_to(np.uint8(0), (20000, 25000, 3)),
    ],
    ids=["JPEG", "PNG", "BMP", "array"],
)
def test_a_huge_image_is_refused_before_it_is_decoded(image, toy):
    with pytest.raises(duskdet.Error, match="25000×20000, 500,000,000 pixels; the limit is 250,000,000"):
        toy.load().detect(image)


def test_an_image_that_exhausts_memory_is_named(toy, monkeypatch):
    monkeypatch.setattr("simplejpeg.decode_jpeg", lambda *_: np.empty(1 << 60, np.uint8))
    with pytest.raises(duskdet.Error, match=r"a\.jpg does not fit in memory"):
        toy.load().detect(save_board("a.jpg"))


def test_pillows_own_limit_does_not_apply(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    for kind in ("PNG", "TIFF", "BMP"):
        assert np.array_equal(rgb_of(encoded(Image.fromarray(RGB), kind)), RGB)
    assert Image.MAX_IMAGE_PIXELS == 100
    turned = encoded(Image.fromarray(RGB), "TIFF", tiffinfo={0x0112: 8}, compression="tiff_lzw")
    assert np.array_equal(rgb_of(turned), np.rot90(RGB))


def read_only(array):
    array.flags.writeable = False
    return array


FORMS = {
    "crop": lambda bgr: np.pad(bgr, ((3, 3), (5, 5), (0, 0)))[3:-3, 5:-5],
    "reversed channels": lambda bgr: bgr[:, :, ::-1].copy()[:, :, ::-1],
    "reversed rows": lambda bgr: bgr[::-1].copy()[::-1],
    "Fortran order": np.asfortranarray,
    "read-only": read_only,
    "with alpha": lambda bgr: np.dstack([bgr, np.zeros((64, 64), np.uint8)]),
    "float32": lambda bgr: bgr.astype(np.float32) / 255,
    "float64": lambda bgr: bgr / 255,
    "uint16": lambda bgr: bgr.astype(np.uint16) * 257,
    "PIL": lambda bgr: Image.fromarray(bgr[:, :, ::-1]),
    "bytes": lambda bgr: cv2.imencode(".png", bgr)[1].tobytes(),
    "Path": lambda bgr: save_board("a.png", *CELLS),
    "str": lambda bgr: str(save_board("a.png", *CELLS)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_an_image_gives_the_same_boxes(form, toy):
    detector, image = toy.load(), FORMS[form](board(*CELLS))
    before = np.array(image)
    assert detector.detect(image).to_json() == detector.detect(board(*CELLS)).to_json()
    assert np.array_equal(np.array(image), before)


def test_channel_order_is_that_of_arrays_alone(toy):
    detector = toy.load()
    assert cells_of(detector.detect(board(*CELLS)[:, :, ::-1], channel_order="rgb")) == CELLS
    assert cells_of(detector.detect(save_board("a.png", *CELLS), channel_order="rgb")) == CELLS
    assert cells_of(detector.detect(board(("white", 4, 4))[:, :, 0]))[0] == ("red", 4, 4)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (None, "H×W, H×W×3 or H×W×4, not None. cv2.imread returns None"),
        (np.zeros((0, 4, 3), np.uint8), r"H×W, H×W×3 or H×W×4 .* \(0, 4, 3\)"),
        (np.zeros((3, 64, 64), np.uint8), r"\(3, 64, 64\). If its channels come first"),
        (np.zeros((2, 8, 8, 3), np.uint8), "use detect_batch"),
        (board(*CELLS).astype(np.float32), "runs from 0 to 255.* pass image / 255"),
        (np.full((4, 4, 3), np.nan), "NaN .* np.nan_to_num"),
        (board().astype(np.int64), r"not int64.*astype\(np.uint8\)"),
        (b"photo.jpg", "give a path as str or Path"),
        (".", "is a folder"),
        ("https://example.invalid/a.jpg", "does not download"),
    ],
    ids=range(10),
)
def test_what_is_no_image_is_explained(image, message, toy):
    with pytest.raises(duskdet.Error, match=message):
        toy.load().detect(image)


GREY = RGB[:, :, 0]
XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'


def with_xmp(kind, exif):
    if kind == "TIFF":
        return encoded(Image.fromarray(RGB), kind, tiffinfo={700: XMP, **exif})
    metadata, text = Image.Exif(), PngImagePlugin.PngInfo()
    metadata.update(exif)
    text.add_itxt("XML:com.adobe.xmp", XMP.decode())
    options = {"exif": metadata} if exif else {}
    return encoded(Image.fromarray(RGB), kind, xmp=XMP, pnginfo=text, quality=100, **options)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize(
    ("exif", "upright"),
    [({}, RGB), ({0x010F: "a maker"}, RGB), ({0x0112: 3}, RGB[::-1, ::-1]), ({0x0112: 9}, RGB)],
    ids=["no EXIF", "EXIF without it", "EXIF with another", "EXIF with nonsense"],
)
def test_an_orientation_in_xmp_turns_neither_labels_nor_pixels(kind, exif, upright, tmp_path):
    (path := tmp_path / "a").write_bytes(with_xmp(kind, exif))
    assert (exif_orientation(path) is None) == (upright is RGB)
    with Image.open(path) as opened:
        for image in (path, opened):
            assert np.abs(rgb_of(image) - upright).max() < 9


def thermal():
    values = np.tile(GREY.astype(np.uint16), (2, 2)) * 4 + 29_000
    values[0, 0], values[5, 5] = 0, 65535  # A dead pixel and a hot one.
    return values


@pytest.mark.parametrize("suffix", [".png", ".tif", None])
@pytest.mark.parametrize(
    "values",
    [
        GREY.astype(np.uint16) << 4,
        RGB.astype(np.uint16) << 6,
        RGB.astype(np.uint16),
        thermal(),
        np.dstack([RGB.astype(np.uint16) << 4, np.full((32, 48), 65535, np.uint16)]),
    ],
    ids=["12 bits", "14 bits in colour", "8 bits in colour", "thermal", "with alpha"],
)
def test_a_sliver_of_sixteen_bits_is_pointed_out_with_the_remedy(values, suffix, tmp_path):
    image = values
    if suffix:
        cv2.imwrite(image := str(tmp_path / f"a{suffix}"), values)
    with pytest.warns(duskdet.DuskdetWarning, match=f"{suffix or 'image'} is nearly .* cv2.normalize"):
        load_image(image)


def test_floats_that_were_scaled_twice_are_pointed_out_and_plain_images_are_not():
    with pytest.warns(duskdet.DuskdetWarning, match="float values fill a sliver"):
        load_image(RGB / 255 / 255)
    speck = np.zeros((200, 200), np.uint16)
    speck[:4, :4] = 65535
    for image in (np.zeros((8, 8, 3)), np.full((8, 8), 30_000, np.uint16), speck, RGB / 1020):
        load_image(image)


def tiff(width, height, data, **tags):
    """Grey and uncompressed. `tags` are by number, as in t258=12."""
    entries = {256: width, 257: height, 259: 1, 262: 1, 273: 8, 278: height, 279: len(data)}
    entries |= {int(key[1:]): value for key, value in tags.items()}
    table = b"".join(struct.pack("<HHIHH", tag, 3, 1, entries[tag], 0) for tag in sorted(entries))
    return (
        b"II*\0"
        + struct.pack("<I", 8 + len(data))
        + data
        + struct.pack("<H", len(entries))
        + table
        + bytes(4)
    )


def test_a_tiff_is_read_with_the_depth_and_the_white_that_it_states():
    assert load_image(tiff(4, 1, b"\x00\x0f\xff\x80\x04\x00", t258=12), 1).ravel().tolist() == [
        0,
        255,
        128,
        64,
    ]
    assert load_image(tiff(2, 1, b"\0\0\xff\xff", t258=16, t262=0), 1).ravel().tolist() == [255, 0]
    assert load_image(tiff(2, 1, b"\x80\x7f", t258=8, t339=2), 1).ravel().tolist() == [0, 255]
    assert load_image(tiff(1, 1, bytes(4), t258=32, t339=3, t262=0), 1).ravel().tolist() == [255]


def test_a_tiff_that_pillow_would_garble_is_refused():
    with pytest.raises(duskdet.Error, match="16-bit planes"):
        load_image(tiff(2, 1, bytes(12), t258=16, t262=2, t277=3, t284=2))


def test_a_sliver_of_a_sixteen_bit_ppm_is_pointed_out():
    with pytest.warns(duskdet.DuskdetWarning, match="nearly black"):
        load_image(cv2.imencode(".ppm", RGB.astype(np.uint16) << 4)[1].tobytes())


@pytest.mark.parametrize("kind", ["TIFF", "GIF", "PNG", "WEBP"])
def test_further_pages_and_frames_are_pointed_out(kind):
    first, second = Image.fromarray(GREY), Image.fromarray(255 - GREY)
    content = encoded(first, kind, save_all=True, append_images=[second], lossless=True)
    with pytest.warns(duskdet.DuskdetWarning, match="has several (pages|frames), and only the first"):
        assert np.array_equal(rgb_of(content)[:, :, 0], GREY)
    # Whoever passes a PIL image has chosen its frame.
    with Image.open(io.BytesIO(content)) as opened:
        opened.seek(1)
        assert np.array_equal(rgb_of(opened)[:, :, 0], 255 - GREY)


def test_previews_are_no_pages_unless_one_comes_first():
    picture, preview = Image.fromarray(RGB), Image.fromarray(RGB[::4, ::4])
    file = io.BytesIO()
    with TiffImagePlugin.AppendingTiffWriter(file, True) as pages:
        for page, subfile_type in ((picture, 0), (preview, 1)):
            page.save(pages, "TIFF", tiffinfo={254: subfile_type})
            pages.newFrame()
    assert np.array_equal(rgb_of(file.getvalue()), RGB)
    assert rgb_of(encoded(picture, "MPO", save_all=True, append_images=[preview])).shape == RGB.shape
    with pytest.warns(duskdet.DuskdetWarning, match="starts with a small preview"):
        load_image(encoded(preview, "TIFF", tiffinfo={254: 1}))


def test_a_picture_that_lies_in_its_transparency_is_pointed_out():
    with pytest.warns(duskdet.DuskdetWarning, match="only through transparency"):
        load_image(encoded(Image.fromarray(np.dstack([0 * RGB, GREY])), "PNG"))


def test_a_fault_of_a_whole_folder_is_named_thrice_and_counted(toy):
    Path("set").mkdir()
    for number in range(5):
        cv2.imwrite(f"set/{number}.png", thermal())
    err = command("detect", toy.cfg, toy.weights, "set", "--json", "-", "-nogpu").err
    assert err.count("is nearly uniform") == 3 and "there are 5 images whose values fill a sliver" in err


def test_an_image_beyond_the_limit_is_not_decoded_for_its_orientation(tmp_path, monkeypatch):
    Image.fromarray(RGB).save(path := tmp_path / "a.png")
    monkeypatch.setattr("duskdet._image.pixels.MAX_PIXELS", 100)
    with pytest.raises(duskdet.Error, match=r"a\.png is 48×32, 1,536 pixels; the limit is 100"):
        exif_orientation(path)
