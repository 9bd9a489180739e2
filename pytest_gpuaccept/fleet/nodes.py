"""Which nodes a fleet run is for."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from pytest_gpuaccept.errors import InputError
from pytest_gpuaccept.files.node_sets import MOST_NODES, expand
from pytest_gpuaccept.files.text import read_text


def named_nodes(sets: Iterable[str], hostfile: Path | None) -> list[str]:
    """The nodes, each once and in order. A host file has a name or a set on each line, and may have comments."""
    entries = [(text.strip(), f"--nodes={text}") for text in sets]
    for number, line in enumerate(read_text(hostfile, 2**22).splitlines() if hostfile else (), 1):
        entries.append((re.sub(r"(^|\s)(#.*|slots=\d+)", "", line).strip(), f"{hostfile}:{number}"))
    nodes: dict[str, None] = {}
    for text, place in entries:
        nodes.update(dict.fromkeys(expand(text, place) if text else ()))
        if len(nodes) > MOST_NODES:
            raise InputError(f"{place}: more than the limit of {MOST_NODES:,} nodes")
    if not nodes:
        raise InputError("no node is named; give --nodes 'gpu[001-128]' or --hostfile FILE")
    return list(nodes)
