"""Which nodes a fleet run is for."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from pytest_gpuaccept.errors import InputError
from pytest_gpuaccept.files.node_sets import MOST_NODES, expand, is_host_name
from pytest_gpuaccept.files.text import read_text


def _names_in(text: str, place: str) -> list[str]:
    """A second word may be another node, a rack or a count, so it is refused and not guessed at."""
    words = re.split(r"[\s;]+", re.sub(r"\[.*?\]|\s*,\s*", "-", text))
    if len(words) > 1 and all(map(is_host_name, words)):
        raise InputError(
            f"{place}: more than one word; give each node its own line, or join them with commas"
        )
    names = expand(text, place)
    if "," in text and (number := next(filter(str.isdecimal, names), None)):
        raise InputError(f"{place}: '{number}' after a comma is no node's name; leave out a count of slots")
    return names


def named_nodes(sets: Iterable[str], hostfile: Path | None) -> list[str]:
    """The nodes, each once and in order. A host file has a name or a set on each line, and may have comments and MPI's counts of slots."""
    entries = [(text.strip(), f"--nodes={text}") for text in sets]
    for number, line in enumerate(read_text(hostfile, 2**22).splitlines() if hostfile else (), 1):
        text = re.sub(r"(^|\s)(#.*|(max[-_])?slots=\d+)", "", line).strip()
        entries.append((re.sub(r"(?<=[\w\]]):\d+$", "", text), f"{hostfile}:{number}"))
    nodes: dict[str, None] = {}
    for text, place in entries:
        nodes.update(dict.fromkeys(_names_in(text, place) if text else ()))
        if len(nodes) > MOST_NODES:
            raise InputError(f"{place}: more than the limit of {MOST_NODES:,} nodes")
    if not nodes:
        raise InputError("no node is named; give --nodes 'gpu[001-128]' or --hostfile FILE")
    return list(nodes)
