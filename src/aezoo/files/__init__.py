"""Writing files safely: only where nothing is lost, and whole or not at all."""

from aezoo.files.atomic import PARTIAL, WriteError, discard, replacing, writing
from aezoo.files.caches import cache_folder
from aezoo.files.destinations import MODEL_SUFFIXES, check_destination
from aezoo.files.hashes import folder_hashes, remembered_sha256, sha256
from aezoo.files.spreadsheets import spreadsheet_text

__all__ = [
    "MODEL_SUFFIXES",
    "PARTIAL",
    "WriteError",
    "cache_folder",
    "check_destination",
    "discard",
    "folder_hashes",
    "remembered_sha256",
    "replacing",
    "sha256",
    "spreadsheet_text",
    "writing",
]
