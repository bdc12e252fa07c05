"""How a child ended, and the notice that tells its parent."""

from legion_core.protocol.messages import Envelope
from legion_core.protocol.records import Node
from legion_core.protocol.verdicts import split_verdict, without_thinking
from legion_core.supervisor.supervisor import Outcome

NOTICE_CHARACTERS = 4000
UNCOLLECTABLE_CHARACTERS = 50_000  # for a parent with no way to ask for the rest


def outcome_of(text: str) -> Outcome:
    answer = without_thinking(text)
    verdict = split_verdict(text)[1]
    return Outcome(verdict.ok, verdict.reason, answer) if verdict else Outcome(None, "", answer)


def notice(node: Node, outcome: Outcome, can_collect: bool) -> tuple[Envelope, str]:
    verdict = {True: "ok", False: "not ok", None: "no verdict"}[outcome.ok]
    text = outcome.text
    limit = NOTICE_CHARACTERS if can_collect else UNCOLLECTABLE_CHARACTERS
    if len(text) > limit:
        rest = f' subagent({{action: "collect", name: "{node.name}"}}) gives it all.' if can_collect else ""
        reason = outcome.reason[:500] or "none"
        text = f"{text[:limit]}\n[Cut from {len(text):,} characters.{rest} Its reason: {reason}]"
    rest = "".join(f"\n{part}" for part in (text, outcome.addendum) if part)
    if node.status == "settled":
        return Envelope(f"[{node.id} settled: {verdict}]", status=node.status, ok=outcome.ok), rest
    return Envelope(f"[{node.id} {node.status}] ", status=node.status), outcome.reason + rest
