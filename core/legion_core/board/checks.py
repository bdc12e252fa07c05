"""What must hold of a graph of tasks before any of it runs."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from graphlib import CycleError
from itertools import pairwise

from legion_core.board.entry import Entry, invalid
from legion_core.protocol.describe import names
from legion_core.protocol.graph import layers


def check_graph(deps: Mapping[str, Sequence[str]]) -> list[str]:
    """Refuses an unknown dep or a cycle, by name. Returns the ids, each after its deps."""
    if unknown := [f"{key} depends on {dep[:60]}" for key, needs in deps.items() for dep in needs if dep not in deps]:
        raise invalid(f"{names(unknown)}, and there is no such task. The ids are: {names(deps)}.")
    try:
        return [key for layer in layers(deps) for key in layer]
    except CycleError as error:
        cycle = error.args[1]
        shown = cycle if len(cycle) <= 40 else [*cycle[:20], "…", *cycle[-20:]]
        raise invalid(f"These tasks wait for each other: {' → '.join(shown)}. Take out one of those deps.") from None


def check_plan(entries: Sequence[Entry]) -> list[str]:
    """Also refuses a duplicate id. Returns a warning for each file that tasks may change at the same time."""
    counts = Counter(entry.id.lower() for entry in entries)
    if doubled := dict.fromkeys(entry.id for entry in entries if counts[entry.id.lower()] > 1):
        raise invalid(f"More than one task has the id {names(doubled)}. Give each an id, or a number, of its own.")
    by_id = {entry.id: entry for entry in entries}
    order = check_graph({entry.id: entry.deps for entry in entries})
    bit = {key: 1 << place for place, key in enumerate(order)}
    before: dict[str, int] = {}  # all that each waits for, directly or not, as a set of bits
    touching = defaultdict(list)
    for key in order:
        before[key] = 0
        for dep in by_id[key].deps:
            before[key] |= before[dep] | bit[dep]
        for path in dict.fromkeys(posixpath.normpath(path.replace("\\", "/")) for path in by_id[key].files_touched):
            touching[path].append(key)
    warnings = []
    for path, keys in touching.items():
        pairs = (pair for pair in pairwise(keys) if not before[pair[1]] & bit[pair[0]])
        if loose := dict.fromkeys(key for pair in pairs for key in pair):
            warnings.append(f"{names(loose)} change {path} in no fixed order, and may conflict.")
    return warnings
