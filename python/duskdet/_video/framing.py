"""Whether the bytes of a file keep to their container's framing, which FFmpeg passes over without a word."""

import struct
from pathlib import Path

TRANSPORT_PACKET_BYTES = (188, 192, 204)
_SYNC_BYTE = b"\x47"
_START_CODE, _END_CODE, _PACK_HEADER = b"\0\0\1", 0xB9, 0xBA
# A Video CD pads its packs, and wraps each in a sector.
_MAX_BYTES_BETWEEN_PACKS = 64
_MAX_BYTES_TO_CHECK = 16 << 20
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_ASF_SIZES = struct.Struct("<40xQ40xII")
_ASF_IS_BROADCAST = 1
_ASF_PACKET_START = b"\x82\0\0"
_MAX_ASF_HEADER_BYTES = 1 << 20


def _read(path: Path, start: int, end: int) -> bytes:
    with path.open("rb") as file:
        file.seek(start)
        return file.read(min(max(0, end - start), _MAX_BYTES_TO_CHECK))


def transport_stream_loses_sync(path: Path, start: int, end: int) -> bool:
    """Between the positions of two packets."""
    content = _read(path, start, end)
    # Blu-ray's packets of 192 bytes start with a timestamp.
    syncs = (content[offset::unit] for unit in TRANSPORT_PACKET_BYTES for offset in (0, 4))
    return all(sync.strip(_SYNC_BYTE) for sync in syncs)


def program_stream_loses_sync(path: Path, start: int, end: int) -> bool:
    """Between the positions of two packets, where each unit must start soon after the last one's end."""
    content, position = _read(path, start, end), 0
    while position + _MAX_BYTES_BETWEEN_PACKS + 6 < len(content):
        position = content.find(_START_CODE, position, position + _MAX_BYTES_BETWEEN_PACKS)
        if position < 0:
            return True
        kind, length = struct.unpack_from(">BH", content, position + len(_START_CODE))
        if kind < _END_CODE:
            return True
        position += {_END_CODE: 4, _PACK_HEADER: 12}.get(kind, 6 + length)
    return False


def asf_sizes(path: Path) -> tuple[int, int]:
    """The bytes of the file and of each packet, as its header states them, or 0."""
    header = _read(path, 0, _MAX_ASF_HEADER_BYTES)
    position = header.find(_ASF_FILE_PROPERTIES)
    if not 0 <= position <= len(header) - _ASF_SIZES.size:
        return 0, 0
    file_bytes, flags, packet_bytes = _ASF_SIZES.unpack_from(header, position)
    return 0 if flags & _ASF_IS_BROADCAST else file_bytes, packet_bytes


def asf_loses_sync(path: Path, start: int, end: int, packet_bytes: int) -> bool:
    """Between the positions of two packets. All have one size, and start alike if the first does."""
    content = _read(path, start, end + len(_ASF_PACKET_START))
    starts = range(0, len(content) - len(_ASF_PACKET_START) + 1, packet_bytes)
    is_in_step = all(content.startswith(_ASF_PACKET_START, position) for position in starts)
    return content.startswith(_ASF_PACKET_START) and not (is_in_step and (end - start) % packet_bytes == 0)


def has_broken_fragments(path: Path) -> bool:
    """A fragmented MP4 has no index to compare with, so its boxes must fill the file."""
    position, end, is_fragmented = 0, path.stat().st_size, False
    with path.open("rb", buffering=0) as file:
        while position + 8 <= end:
            file.seek(position)
            size, kind, long_size = struct.unpack(">I4sQ", file.read(16).ljust(16, b"\0"))
            size = {0: end - position, 1: long_size}.get(size, size)
            if size < 8 or not kind.replace(b" ", b"").isalnum():
                break
            position, is_fragmented = position + size, is_fragmented or kind == b"moof"
    return is_fragmented and position != end
