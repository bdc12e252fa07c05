"""Verdicts, and the notice that tells a parent how its child ended."""

import json
import re
from collections import deque
from contextlib import suppress

from legion_core.protocol.records import Node
from legion_core.supervisor.feature import Outcome

NOTICE_CHARACTERS = 4000
UNCOLLECTABLE_CHARACTERS = 50_000  # for a parent with no way to ask for the rest
CANDIDATES = 500  # the last openings are tried, so that a message of a million braces costs nothing

_OPENING = re.compile(r'\{\s*"')
_DECODER = json.JSONDecoder(strict=False)


def find_verdict(text: str) -> tuple[bool, str, slice] | None:
    """The last {"ok": …, "reason": …} in the text, fenced or bare, and where it stands."""
    verdict, read_to = None, 0  # an object inside a verdict is only its detail
    for opening in deque(_OPENING.finditer(text), CANDIDATES):
        with suppress(ValueError, RecursionError):
            found, end = _DECODER.raw_decode(text, opening.start())
            if opening.start() >= read_to and isinstance(found.get("ok"), bool):
                reason = str(found.get("reason") or "").encode(errors="replace").decode()
                verdict, read_to = (found["ok"], reason, slice(opening.start(), end)), end
    return verdict


def outcome_of(text: str) -> Outcome:
    verdict = find_verdict(text)
    return Outcome(verdict[0], verdict[1], text) if verdict else Outcome(None, "", text)


def notice(node: Node, outcome: Outcome, can_collect: bool) -> str:
    verdict = {True: "ok", False: "not ok", None: "no verdict"}[outcome.ok]
    head = (
        f"[{node.id} settled: {verdict}]" if node.status == "settled" else f"[{node.id} {node.status}] {outcome.reason}"
    )
    text, limit = outcome.text, NOTICE_CHARACTERS if can_collect else UNCOLLECTABLE_CHARACTERS
    if len(text) > limit:
        rest = f' subagent({{action: "collect", name: "{node.name}"}}) gives it all.' if can_collect else ""
        text = (
            f"{text[:limit]}\n[Cut from {len(text):,} characters.{rest} Its reason: {outcome.reason[:500] or 'none'}]"
        )
    return "\n".join(filter(None, [head, text, outcome.addendum]))
