"""A waiver: a known deviation that a site accepts for a time."""

from collections.abc import Set
from dataclasses import dataclass
from datetime import date


@dataclass(frozen=True)
class Waiver:
    """It covers a finding if all that it states matches. It has nodes or serials, and rules or fault codes."""

    nodes: Set[str]
    serials: Set[str]
    """Serial numbers, UUIDs or GUIDs, in lower case."""
    rules: Set[str]
    faults: Set[str]
    reason: str
    expires: date
    """Its last day, in UTC."""
    expired: bool
    """Settled when the file is read, so that one run has one answer."""
    place: str

    def __str__(self) -> str:
        return f"{self.reason} (until {self.expires}, {self.place})"
