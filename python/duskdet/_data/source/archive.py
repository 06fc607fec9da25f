"""Unpacks the zip file that a labelling tool exports."""

import contextlib
import shutil
import zipfile
import zlib
from pathlib import Path

from duskdet._errors import DataError, FileError, LimitError

# Images hardly compress and labels about twentyfold, so only an archive made to swell exceeds this.
_MAX_RATIO, _ALWAYS_ALLOWED_BYTES = 100, 64 << 20
_MAX_DEPTH = 64
_UTF_8_FLAG = 0x800


def unpack(archive: Path, folder: Path) -> None:
    """Write the archive's files beneath `folder`, and nowhere else. Links become plain files."""
    try:
        with zipfile.ZipFile(archive) as opened:
            members = [(member, parts) for member in opened.infolist() if (parts := _parts(member, archive))]
            _check_size(sum(member.file_size for member, _ in members), archive, folder)
            for member, parts in members:
                target = folder.joinpath(*parts)
                target.parent.mkdir(parents=True, exist_ok=True)
                with opened.open(member) as packed, target.open("xb") as unpacked:
                    shutil.copyfileobj(packed, unpacked)
    except FileExistsError as error:
        name = Path(error.filename).relative_to(folder)
        raise DataError(f"{archive} holds {name} twice. Unpack it yourself, and keep one.") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, UnicodeError) as error:
        raise DataError(f"{archive} is cut off or damaged ({error}). Download it again.") from None
    except RuntimeError:
        raise DataError(f"{archive} is encrypted, or packed in a rare way. Unpack it yourself.") from None
    except OSError as error:
        raise FileError(f"{archive} cannot be unpacked: {error.strerror or error}.") from None


def _parts(member: zipfile.ZipInfo, archive: Path) -> list[str]:
    """The path of a file within the archive. A folder has none."""
    name = member.filename
    if not member.flag_bits & _UTF_8_FLAG:
        # macOS and Linux write UTF-8 without saying so.
        with contextlib.suppress(UnicodeError):
            name = name.encode("cp437").decode()
    parts = name.replace("\\", "/").split("/")
    if ".." in parts:
        raise DataError(f"{archive} holds {name[:200]!r}, which leads out of it. Export it again.")
    if len(parts) > _MAX_DEPTH:
        raise LimitError(f"{archive} has folders {len(parts):,} deep; the limit is {_MAX_DEPTH}.")
    # zipfile unpacks bzip2 and LZMA without a bound on memory.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise DataError(f"{archive} is packed in a rare way. Unpack it yourself, and give the folder.")
    return [part for part in parts if part not in ("", ".")] if parts[-1] else []


def _check_size(size: int, archive: Path, folder: Path) -> None:
    """zipfile never reads more of a member than the size that it states."""
    if size > _ALWAYS_ALLOWED_BYTES + _MAX_RATIO * archive.stat().st_size:
        raise LimitError(
            f"{archive} would unpack to {size:,} bytes, over {_MAX_RATIO} times its size. "
            "If you trust it, unpack it yourself and give the folder."
        )
    if size > (free := shutil.disk_usage(folder).free):
        raise LimitError(f"{archive} would unpack to {size:,} bytes, but the disk has only {free:,} free.")
