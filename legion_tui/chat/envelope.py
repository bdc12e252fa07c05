"""Results and mail reach a model wrapped in brackets and JSON. A person is shown what is inside."""

import re

from msgspec import Struct

from legion_core.protocol.verdicts import split_verdict

_OUTCOME = re.compile(r"\[root\S* (?:settled: (ok|not ok|no verdict)|(failed|retired))\]\s*")
_SENDER = re.compile(
    r"\[(?:(Legion)|Mail from \S+, (?:(question|handoff)|\w+)|From the user|From your parent, \S+)\]\s*"
)
_PEER = re.compile(r"\[Peer message \S+ from (session \S+)\]\n((?:>.*\n)+)\[.*\]\s*")
_OUTCOMES = {"ok": ("settled", "ok"), "not ok": ("failed", "not ok"), "retired": ("retired", "stopped")}


class Letter(Struct):
    kind: str
    body: str
    outcome: tuple[str, str] | None = None  # a status, and the word for it
    reason: str = ""


def unwrap(kind: str, text: str) -> Letter:
    """Text in any other shape is shown as it is."""
    if sender := _SENDER.match(text):
        return Letter(sender[1] or sender[2] or kind, text[sender.end() :])
    if kind == "peer" and (peer := _PEER.fullmatch(text)):
        return Letter(f"untrusted message from {peer[1]}", re.sub(r"(?m)^> ?", "", peer[2]))
    if kind != "result" or not (head := _OUTCOME.match(text)):
        return Letter(kind, text)
    word = head[1] or head[2]
    outcome = None if word == "no verdict" else _OUTCOMES.get(word, (word, word))
    body, verdict = split_verdict(text[head.end() :])
    return Letter(kind, body, outcome, verdict.reason if verdict else "")
