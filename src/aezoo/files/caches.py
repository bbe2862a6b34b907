"""Where aezoo keeps what it can always make again."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """Where aezoo keeps what it can always make again: downloads and compiled code."""
    import platformdirs

    return Path(
        os.environ.get("AEZOO_CACHE_DIR") or platformdirs.user_cache_dir("aezoo")
    ).expanduser()
