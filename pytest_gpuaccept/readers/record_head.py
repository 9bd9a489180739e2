"""What a run record says of its run and its hardware, with the checksum of the file."""

from __future__ import annotations

import hashlib
from pathlib import Path

import msgspec

from pytest_gpuaccept.model.record import Identity
from pytest_gpuaccept.model.record_schema import BaselineEntry, InventoryEntry, OutcomeEntry


class RecordHead(msgspec.Struct):
    """A record without its figures. Passing over those makes it many times faster to read."""

    node: str
    started: str
    identity: Identity
    versions: dict[str, str]
    inventory: InventoryEntry
    outcomes: dict[str, OutcomeEntry]
    finished: str = ""
    baseline: BaselineEntry | None = None
    disabled: list[str] = msgspec.field(default_factory=list)
    expected: msgspec.Raw = msgspec.Raw()
    """Empty in a record of a release that kept no expected values."""


def read_head(path: Path) -> tuple[RecordHead, str] | None:
    """The head and the SHA-256 of the same bytes. None if the record is gone, or came through a pipe."""
    try:
        content = path.read_bytes() if path.is_file() else b""
        return msgspec.json.decode(content, type=RecordHead), hashlib.sha256(content).hexdigest()
    except (OSError, ValueError):
        return None
