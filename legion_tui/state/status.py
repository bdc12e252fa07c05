"""How things stand, as the home screen says it. All of it is worked out from the view."""

from rich.segment import Segment

from legion_core.protocol.describe import found_fault, plural
from legion_core.protocol.describe_mr import cautions, grade_word
from legion_core.protocol.fold import View
from legion_core.protocol.records import CHECKING, ROOT, MergeRequest, Node
from legion_tui.render.lines import Line
from legion_tui.render.palette import Palette
from legion_tui.render.text import duration, money, one_line

NEAR = 0.8  # the share of a cap or a context window from which it is a warning
_ENDINGS = {"settled": "done", "retired": "stopped"}


def doing(view: View, palette: Palette, node: Node) -> Line:
    """Its phase, its current tool, or its status."""
    if node.status in ("running", "waiting"):
        if node.phase:
            return palette.phase(node.phase)
        if (activity := view.activity.get(node.key)) and activity.text:
            return [Segment(one_line(activity.text, 200), palette.muted)]
        word = "waiting" if node.status == "waiting" else composing(view, node.key)
        return [Segment(word, palette.faint)]
    mark = palette.mark(node)
    return [Segment(f"{mark.text} {status_word(node)}", mark.style)]


def status_word(node: Node) -> str:
    if found_fault(node):
        return "found a fault"
    return "not ok" if node.status == "settled" and node.has_failed else _ENDINGS.get(node.status, node.status)


def is_being_checked(view: View, key: int) -> bool:
    return key in view.activity and view.activity[key].text == CHECKING


def composing(view: View, key: int) -> str:
    """What a model is doing. Only a conversation that is watched tells text from thinking."""
    if not (talk := view.conversations.get(key)):
        return "working"
    return "writing" if any(delta.type != "thinking_delta" for delta in talk.streaming.values()) else "thinking"


def spending(view: View, palette: Palette) -> Line:
    """As in `$1.84 / $50`; empty while no price is known."""
    if (cost := view.cost) is None:
        return []
    cap = view.session.max_cost if view.session else 0
    spent = Segment(money(cost), palette.warning if cap and cost >= NEAR * cap else palette.text)
    return [spent, Segment(f" / {money(cap).removesuffix('.00')}" if cap else "", palette.faint)]


def grade_mark(palette: Palette, verified: bool) -> Segment:
    return Segment("✓", palette.ok) if verified else Segment("!", palette.warning)


def grade_badge(palette: Palette, mr: MergeRequest) -> Line:
    """As in `✓ proven`."""
    mark = grade_mark(palette, mr.verified)
    return [Segment(f"{mark.text} {grade_word(mr)}", mark.style)]


def grade_line(palette: Palette, mr: MergeRequest) -> Line:
    """As in `✓ proven: 3 new tests fail without this change`."""
    sentence = [Segment(f": {one_line(mr.evidence_sentence)}", palette.muted)] if mr.evidence else []
    return grade_badge(palette, mr) + sentence


def review_marks(palette: Palette, mr: MergeRequest) -> list[Line]:
    """That it was reviewed, or what to beware of."""
    reviewed = [[Segment("✓ reviewed", palette.ok)]] if mr.reviewed else []
    return reviewed + [[Segment(f"! {caution}", palette.warning)] for caution in cautions(mr)]


def head_count(view: View) -> str:
    """The root aside, as in every count. Empty while it is alone."""
    return plural(len(view.nodes) - 1, "agent") if len(view.nodes) > 1 else ""


def held_messages(view: View) -> list[str]:
    return [key for key, message in view.peer_messages.items() if message.awaits_user]


def context_use(palette: Palette, node: Node) -> Line:
    if not (node.context and node.context_window):
        return []
    share = node.context / node.context_window
    ink = palette.warning if share >= NEAR else palette.muted
    return [Segment("ctx ", palette.faint), Segment(f"{share:.0%}", ink)]


def model_of(node: Node) -> str:
    return one_line(node.model + (f":{node.thinking}" if node.model and node.thinking not in (None, "off") else ""))


def root_is_busy(view: View) -> bool:
    root = view.nodes.get(ROOT)
    talk = view.conversations.get(ROOT)
    if not root or root.status == "paused":
        return False
    return root.status == "running" or bool(talk and (talk.running or talk.streaming or talk.delay))


def working(view: View) -> list[Node]:
    """The agents that would go on if the user left, the root aside."""
    return [node for node in view.live if node.status != "paused"]


def current_rates(view: View, now: float, window: float = 60) -> dict[int, float]:
    """Tokens a second, by node. None while nothing is at work: the clocks stop then, and the last rate would stay."""
    return view.rates(now, window) if view.streaming or is_at_work(view) else {}


def is_at_work(view: View) -> bool:
    return root_is_busy(view) or bool(working(view))


def is_paused(view: View) -> bool:
    return bool(view.session and view.session.paused) or any(node.status == "paused" for node in view.nodes.values())


def while_away(view: View, now: float) -> str:
    """One line on what has happened since the last app left; empty if nothing has."""
    since = view.session.last_seen if view.session else None
    if since is None:
        return ""
    ended = [node for node in view.nodes.values() if node.key != ROOT and node.ended and node.ended > since]
    failed = sum(node.has_failed for node in ended)
    stopped = sum(node.status == "retired" for node in ended)
    kinds = [logged.kind for logged in view.history if logged.at > since]
    counts = (
        (kinds.count("launch"), "agent", "started"),
        (len(ended) - failed - stopped, "agent", "finished"),
        (failed, "agent", "failed"),
        (stopped, "agent", "stopped"),
        (sum(mr.created > since for mr in view.mrs.values()), "MR", "opened"),
        (kinds.count("merge"), "MR", "merged"),
        (len(view.questions), "question", "waiting"),
    )
    news = [f"{plural(count, noun)} {verb}" for count, noun, verb in counts if count]
    if not news and any(reply.at > since for reply in view.spent[-1:]):
        news = ["the work went on"]
    return f"While you were away ({duration(now - since)}): {', '.join(news)}." if news else ""
