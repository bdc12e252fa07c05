"""Changes to a plan: those in words that need no model, and what a revision came to."""

import re
from collections.abc import Collection, Sequence

from msgspec.structs import asdict, replace

from legion_core.board.entry import Entry, invalid
from legion_core.protocol.describe import names
from legion_core.protocol.graph import layers

_DROP = re.compile(r"(?:drop|remove|delete|skip)\s+(?:tasks?\s+)?(.+?)\.?", re.IGNORECASE | re.DOTALL)


def tasks_to_drop(words: str, entries: Sequence[Entry]) -> set[str]:
    """Those of "drop T-003 and T-004". Empty if the words say anything more."""
    order = _DROP.fullmatch(words.strip()[:10_000])
    named = [word for word in order[1].lower().replace(",", " ").split() if word != "and"] if order else []
    ids = {entry.id.lower(): entry.id for entry in entries}
    if named and all(re.fullmatch(r"t-\d+", word) for word in named) and (unknown := set(named) - ids.keys()):
        raise invalid(f"There is no task {min(unknown).upper()}.")
    return {ids[word] for word in named} if set(named) <= ids.keys() else set()


def without(entries: Sequence[Entry], dropped: Collection[str]) -> tuple[Entry, ...]:
    """A task that waited for one of them waits for what that one did."""
    if len(dropped) == len(entries):
        raise invalid("That would leave no task. Cancel the plan instead.")
    deps = {entry.id: entry.deps for entry in entries}
    for layer in layers(dict(deps)):
        for key in layer:
            groups = (deps[dep] if dep in dropped else (dep,) for dep in deps[key])
            deps[key] = tuple(dict.fromkeys(dep for group in groups for dep in group))
    return tuple(replace(entry, deps=deps[entry.id]) for entry in entries if entry.id not in dropped)


def revisions(before: Sequence[Entry], after: Sequence[Entry]) -> dict[str, str]:
    """Which tasks are "new" or "changed". In a first draft none is."""
    old = {entry.id: entry for entry in before}
    return {entry.id: "changed" if entry.id in old else "new" for entry in after if old and old.get(entry.id) != entry}


def summary(before: Sequence[Entry], after: Sequence[Entry]) -> str:
    """As in `changed T-002 (spec, deps); dropped T-003`."""
    old = {entry.id: asdict(entry) for entry in before}
    new = {entry.id: asdict(entry) for entry in after}
    changed = []
    for key, fields in new.items():
        if key in old and fields != old[key]:
            parts = (name.replace("_", " ") for name, value in fields.items() if value != old[key][name])
            changed.append(f"{key} ({', '.join(parts)})")
    added = [key for key in new if key not in old]
    dropped = [key for key in old if key not in new]
    groups = {"added": added, "changed": changed, "dropped": dropped}
    return "; ".join(f"{verb} {names(keys)}" for verb, keys in groups.items() if keys) or "nothing has changed"
