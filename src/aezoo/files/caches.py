"""Where aezoo keeps what it can always make again."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    """The folder of downloaded datasets, which several people may share."""
    return Path(
        os.environ.get("AEZOO_CACHE_DIR") or platformdirs.user_cache_dir("aezoo")
    ).expanduser()
