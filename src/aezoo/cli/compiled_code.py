"""JAX's compilation cache, which makes a command's second run quicker than its first."""

import os
import warnings
from pathlib import Path

import platformdirs

from aezoo.progress import log

_MOST_BYTES = 2**26


def keep_compiled_code() -> None:
    """Turn on JAX's compilation cache for this process. JAX must not have been imported yet."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ and (folder := compilation_cache()):
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        os.environ["JAX_COMPILATION_CACHE_MAX_SIZE"] = str(_MOST_BYTES)
        # A cache that cannot be used costs only time.
        warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def compilation_cache() -> Path | None:
    """A folder for JAX's compiled code, ready for use; or None if there is no safe one.

    Whoever can write there can run code as its reader, so it must be this user's alone.
    """
    folder = platformdirs.user_cache_path("aezoo-compiled")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
        # Windows has no such owners or bits, and keeps each user's cache folder private.
        if os.name == "posix" and (status.st_uid != os.geteuid() or status.st_mode & 0o077):
            log.warning(
                "%s is not private to you, so compiled code is not kept there. Delete it.", folder
            )
            return None
        # JAX writes an entry and then its time. A kill between the two leaves an entry that may be
        # cut short, and that makes every later write fail.
        for entry in folder.glob("*-cache"):
            if not entry.with_name(entry.name.removesuffix("cache") + "atime").exists():
                entry.unlink(missing_ok=True)
    except OSError:
        return None
    return folder
