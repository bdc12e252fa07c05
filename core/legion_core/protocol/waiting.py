"""What waits for the user in a session. Every screen and command counts from here."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from legion_core.protocol.describe import names, plural, title_of
from legion_core.protocol.describe_mr import assurance, grade_word, publication
from legion_core.protocol.fold import View
from legion_core.protocol.records import DECIDED, ROOT, SENT_BACK, MergeRequest, Node, Question

Kind = Literal["question", "mr", "task", "failure", "message", "paused", "damaged"]

NOUNS: dict[Kind, str] = {
    "question": "question",
    "mr": "MR",
    "task": "blocked task",
    "failure": "failure",
    "message": "held message",
    "paused": "paused session",
    "damaged": "damaged session",
}
DISMISSIBLE = ("task", "failure", "paused", "damaged")  # the others wait for a decision
_PAUSES = {"cost": "At the cost cap", "timeout": "At the time limit", "failure": "After the root failed"}


class Waiting(Struct, frozen=True, omit_defaults=True):
    kind: Kind
    name: str  # an agent's id, or a task's
    title: str
    detail: str = ""
    version: str = ""  # tells it from a later one of the same name
    state: str = ""  # of a merge request, in a word or two
    is_ready: bool = False  # a merge request that is open and verified
    is_published: bool = False
    since: float = 0  # where it has a time of its own

    @property
    def key(self) -> str:
        return f"{self.kind} {self.name} {self.version}"

    @property
    def label(self) -> str:
        return {"mr": "MR", "failure": "failed"}.get(self.kind, self.kind)

    @property
    def short_name(self) -> str:
        return self.name.removeprefix("root.")


def awaiting_user(view: View) -> list[MergeRequest]:
    """Merge requests for the user's branch that are still to be decided: the open ones first, and of those the
    ones that do not wait for a forge."""
    waiting = [mr for mr in view.mrs.values() if mr.into == ROOT and mr.status not in DECIDED]
    return sorted(waiting, key=lambda mr: (mr.status != "open", mr.awaits_forge, mr.created))


def waiting_in(view: View) -> list[Waiting]:
    """The most pressing first."""
    asked = view.questions.values()
    questions = [Waiting("question", view.nodes[one.node].id, one.title, _about(one), str(one.key)) for one in asked]
    held = [key for key, message in view.peer_messages.items() if message.awaits_user]
    messages = [Waiting("message", "", "A message from another session", version=key) for key in held]
    mrs = map(_merge_request, awaiting_user(view))
    return [*questions, *mrs, *troubles_in(view), *messages, *_pause(view)]


def troubles_in(view: View) -> list[Waiting]:
    tasks = [
        Waiting("task", task.key, task.title, f"{task.status}: {title_of(task.reason)}", f"{task.node} {task.rounds}")
        for task in view.tasks.values()
        if task.status in ("blocked", "failed")
    ]
    return [*tasks, *map(_failure, _failures(view))]


def tally(waiting: Iterable[Waiting]) -> str:
    """As in `1 question, 2 MRs`."""
    counts = Counter(one.kind for one in waiting)
    return ", ".join(plural(counts[kind], noun) for kind, noun in NOUNS.items() if counts[kind])


def _about(question: Question) -> str:
    """A plan's text is a drawing, which one line cannot hold."""
    if question.plan:
        return title_of("; ".join(f"{row.key} {row.title}" for row in question.plan.graph if row.key))
    return title_of(question.shown.path or question.shown.text if question.shown else question.text)


def _merge_request(mr: MergeRequest) -> Waiting:
    trouble = "" if mr.status == "open" else mr.status
    facts = [trouble, title_of(mr.detail), publication(mr), assurance(mr), f"+{mr.insertions} -{mr.deletions}"]
    detail = " · ".join(filter(None, facts))
    unsent = f"{plural(mr.unsent, 'comment')} to send" if mr.unsent else ""
    state = trouble or unsent or ("to push" if mr.is_ahead else "published" if mr.url else grade_word(mr))
    is_ready = mr.verified and not trouble
    return Waiting("mr", mr.id, mr.title, detail, mr.commit, state, is_ready, bool(mr.url), mr.created)


def _failures(view: View) -> list[Node]:
    """Of the root and its own children, until they are put back to work. A task or an MR speaks for its agent."""
    spoken_for = {mr.key for mr in awaiting_user(view)}
    spoken_for |= {key for task in view.tasks.values() for key in (task.node, task.plan) if key}
    nodes = (node for node in view.nodes.values() if node.parent in (None, ROOT) and node.key not in spoken_for)
    return [node for node in nodes if node.has_failed]


def _failure(node: Node) -> Waiting:
    title = node.task or "The root failed"
    return Waiting("failure", node.id, title, title_of(node.reason), str(node.ended), since=node.ended or 0)


def _pause(view: View) -> list[Waiting]:
    paused = [node for node in view.nodes.values() if node.status == "paused"]
    if not paused or not view.session:
        return []
    mrs = (view.mrs[node.key] for node in paused if node.key in view.mrs)
    sent_back = [mr.id.removeprefix("root.") for mr in mrs if mr.detail == SENT_BACK]
    news = [f"{names(sent_back)} was sent back, and waits to go on"] if sent_back else []
    if any(_is_draft(node, view) for node in paused):
        news.append("A plan waits for your approval")
    usual = ". ".join(news) or "Left unfinished"
    title = _PAUSES.get(view.session.paused or "", usual)
    turns = sum(node.turns for node in view.nodes.values())
    since = max(node.active or node.created for node in view.nodes.values())
    return [Waiting("paused", "", title, f"To resume: {names(node.name for node in paused)}", str(turns), since=since)]


def _is_draft(node: Node, view: View) -> bool:
    """Whether it is a plan that is written, and has put no task on the board."""
    if node.role != "plan" or any(view.nodes[child].live for child in view.children[node.key]):
        return False
    return all(task.plan != node.key for task in view.tasks.values())
