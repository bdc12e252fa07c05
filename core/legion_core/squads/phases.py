"""Which phase moves a squad may make, and where each leads. No I/O."""

from msgspec import Struct

from legion_core.merging.records import Verdict
from legion_core.protocol.records import Phase

LIVE: tuple[Phase, ...] = ("planning", "implementing", "reviewing", "verifying")
MAX_RERUNS = 2


class Facts(Struct, frozen=True, kw_only=True):
    """All that a squad's next move depends on."""

    phase: Phase
    contract_fault: str = ""  # why the draft cannot be frozen
    files_fault: str = ""  # why the files cannot be committed
    children: tuple[str, ...] = ()  # live ones
    meddlers: tuple[str, ...] = ()  # those of them that may yet change the files or the verdict
    requests: tuple[str, ...] = ()  # children whose MR is neither merged nor rejected
    verdict: Verdict | None = None  # on the present files, under the present contract
    same_files: bool = True  # as when verification began
    reruns: int = 0
    reworks: int = 0
    max_reworks: int = 3


def obstacle(facts: Facts, to: Phase) -> str | None:
    """What is missing for this move, or None if it may be made."""
    match facts.phase, to:
        case phase, _ if phase not in LIVE:
            return f"The squad is {phase}."
        case "implementing", "done":
            return _unfinished(facts, facts.children) or _objection(facts)
        case _, "done":
            return "The move to done is made from implementing. Step by step, it follows when verification passes."
        case "planning", "planning":
            return "The squad is planning already."
        case (_, "failed" | "planning") | ("reviewing" | "verifying", "implementing"):
            return None
        case "planning", "implementing":
            return facts.contract_fault or None
        case "implementing", "reviewing":
            return _unfinished(facts, facts.children)
        case "reviewing", "verifying":
            return _unfinished(facts, facts.meddlers) or _unapproved(facts)
        case "verifying", "verifying" if not facts.same_files:
            return "The files have changed since they were reviewed, so they need a new review."
        case "verifying", "verifying" if facts.reruns >= MAX_RERUNS:
            return f"Verification has been run again {MAX_RERUNS} times on these files. Fix what it found."
        case "verifying", "verifying":
            return _unfinished(facts, facts.meddlers) or _unapproved(facts)
    return f"There is no move from {facts.phase} to {to}."


def _unfinished(facts: Facts, live: tuple[str, ...]) -> str | None:
    if live:
        return f"Still live: {', '.join(live)}. Wait for them, or stop them."
    if facts.requests:
        return f"Merge or reject the merge request of {', '.join(facts.requests)} with legion_mr."
    return facts.files_fault or None


def _unapproved(facts: Facts) -> str | None:
    if facts.verdict is None:
        return "No reviewer has given a verdict on the files as they are now. Launch a `reviewer`, and wait for it."
    return _objection(facts)


def _objection(facts: Facts) -> str | None:
    if facts.verdict and not facts.verdict.ok:
        return f"{facts.verdict.reviewer} found fault, which stands until the files change: {facts.verdict.reason}"
    return None


def is_rework(phase: Phase, to: Phase) -> bool:
    return to == "planning" or (to == "implementing" and phase != "planning")


def destination(facts: Facts, to: Phase) -> Phase:
    """Where a move that has no obstacle leads."""
    return "failed" if is_rework(facts.phase, to) and facts.reworks >= facts.max_reworks else to


def open_moves(facts: Facts) -> list[Phase]:
    moves: tuple[Phase, ...] = ("done", *LIVE, "failed")
    return [to for to in moves if obstacle(facts, to) is None and destination(facts, to) == to]


def next_steps(facts: Facts) -> str:
    moves = [f"{to} (with a note)" if to == "failed" else to for to in open_moves(facts)]
    if not moves:
        return "What is left is to end your turn, with your verdict."
    return f"The phase is {facts.phase}. Moves that would succeed now: {', '.join(moves)}."
