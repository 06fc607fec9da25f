"""What a JPEG says of itself before its pixels. Unlike a decoder's reader, this never hands over the GIL."""

import struct
from typing import NamedTuple

START, END = b"\xff\xd8\xff", b"\xff\xd9"

_EXIF_SEGMENT, _ADOBE_SEGMENT, _START_OF_SCAN, _BASELINE_FRAME = 0xE1, 0xEE, 0xDA, 0xC0
_ORDINARY_FRAMES = (_BASELINE_FRAME, 0xC1, 0xC2)
# Each component's number and sampling: grey, and YCbCr at 4:4:4, 4:2:2 and 4:2:0.
_PLAIN_COMPONENTS = {
    (b"\1", b"\x11"),
    *((b"\1\2\3", bytes([luma, 0x11, 0x11])) for luma in (0x11, 0x21, 0x22)),
}
_FRAME = struct.Struct(">BHHB")


class Header(NamedTuple):
    width: int
    height: int
    has_exif: bool
    is_plain: bool
    """Baseline, in one scan, with common sampling and colours: what decoders in hardware take."""


def read_header(content: bytes) -> Header | None:
    """None for all but the usual kind: a well-formed JPEG of 8 bits, in grey or in three colours."""
    position, frame, has_exif, is_plain = 2, None, False, True
    while position + 10 <= len(content) and content[position] == 0xFF:
        marker = content[position + 1]
        if marker in _ORDINARY_FRAMES and not frame:
            frame = _FRAME.unpack_from(content, position + 4)
            table = content[position + 10 : position + 10 + 3 * frame[-1]]
            is_plain &= marker == _BASELINE_FRAME and (table[::3], table[1::3]) in _PLAIN_COMPONENTS
        elif marker == _ADOBE_SEGMENT:
            is_plain &= content[position + 15 : position + 16] == b"\1"  # Otherwise it may hold RGB.
        elif marker == _EXIF_SEGMENT:
            has_exif |= content.startswith(b"Exif\0", position + 4)
        elif marker == _START_OF_SCAN and frame:
            bits, height, width, components = frame
            is_plain &= content[position + 4] == components
            return Header(width, height, has_exif, is_plain) if bits == 8 and components in (1, 3) else None
        position += 2 + 256 * content[position + 2] + content[position + 3]
    return None
