"""Reading a file that gzip has compressed."""

import gzip
import zlib
from pathlib import Path

from pytest_gpuaccept.errors import InputError

_LARGEST = 256 * 2**20


def unpacked(path: Path) -> bytes:
    try:
        with gzip.open(path) as file:
            content = file.read(_LARGEST + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}") from None
    if len(content) > _LARGEST:
        raise InputError(f"{path}: it unpacks to more than the limit of {_LARGEST:,} bytes")
    return content
