"""The folder of what duskdet can make or fetch again: tuned kernel choices and downloaded models."""

import os
from pathlib import Path


def cache_folder() -> Path | None:
    """None if DUSKDET_CACHE is empty or the user has no home."""
    if (chosen := os.environ.get("DUSKDET_CACHE")) is not None:
        return Path(chosen).expanduser() if chosen else None
    import platformdirs

    try:
        folder = platformdirs.user_cache_path("duskdet", appauthor=False)
    except RuntimeError:
        return None
    # Older versions leave "~" as it is, where newer ones raise.
    return None if folder.parts[0] == "~" else folder
