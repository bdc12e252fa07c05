"""Questions, and consent to a merge, as permission requests."""

import os
from collections.abc import Sequence

from acp import Client, RequestError
from acp import schema as acp

from legion_core.protocol.commands import Review
from legion_core.protocol.describe import conflict_notes, uncommitted_notice
from legion_core.protocol.describe_mr import assurance, edits_notice, size_text, verdict_text
from legion_core.protocol.fold import View
from legion_core.protocol.permissions import Shown
from legion_core.protocol.records import ROOT, Question
from legion_core.servers.acp.content import Content, diffs, file_diffs, plain, prose


def options_for(question: Question) -> list[acp.PermissionOption]:
    options = []
    for index, choice in enumerate(question.choices):
        meaning = f": {question.meanings[index]}" if question.meanings else ""
        name = choice[:1].upper() + choice[1:] + meaning
        options.append(acp.PermissionOption(option_id=choice, name=name, kind=_kind(choice, question.choices)))
    return options or [acp.PermissionOption(option_id="skip", name="Skip", kind="reject_once")]


def _kind(choice: str, choices: tuple[str, ...]) -> acp.PermissionOptionKind:
    """Editors bind keys to kinds, so nothing that goes ahead may pass for a refusal. The last choice is the no."""
    if choice == choices[-1]:
        return "reject_once"
    if choice == "don't trust":
        return "reject_always"
    if choice in ("always", "trust") or (choice == "yes" and "once" in choices):
        return "allow_always"
    return "allow_once"


def content_of(question: Question, view: View) -> list[Content]:
    """Legion's words, and apart from them the agent's. A plan is left out, since it is the reply just before."""
    assert view.session
    node = view.nodes[question.node]
    lines = [] if node.key == ROOT else [f"For {node.id}."]
    lines.append(question.text)
    if not question.choices:
        lines.append(f"The answer has to be typed: run `legion attach {view.session.key}` in a terminal.")
    content: list[Content] = [prose(words)] if (words := "\n".join(filter(None, lines))) else []
    match question.shown:
        case Shown(kind="patch", text=hunks, path=name):
            content += file_diffs(hunks, os.path.abspath(os.path.join(node.cwd, name)))
        case Shown(kind="command" | "text", text=text):
            content.append(plain(text))
    return content


def merge_question(review: Review) -> Question:
    mr = review.mr
    title = f"Merge {mr.id.removeprefix('root.')} into {mr.target}?"
    return Question(key=0, node=mr.key, title=title, choices=("merge", "not now"), default="not now")


def evidence_for(review: Review, project: str) -> list[Content]:
    """What stands behind a merge request, and then its diff."""
    mr = review.mr
    lines = [mr.title, f"{mr.commit[:7]} · {size_text(mr)}", assurance(mr), verdict_text(review), mr.detail]
    lines += [edits_notice(mr, review.edited), uncommitted_notice(mr), *conflict_notes(review.conflicts)]
    return [prose("\n".join(filter(None, lines))), *diffs(review.patch, project)]


async def ask(editor: Client, session: str, name: str, question: Question, content: Sequence[Content]) -> str:
    """Anything but one of its choices dismisses it."""
    call = acp.ToolCallUpdate(
        tool_call_id=name,
        title=question.title,
        kind="other",  # of an edit, some editors show only the diffs
        status="pending",
        content=list(content),
        locations=[acp.ToolCallLocation(path=question.file)] if question.file else None,
    )
    try:
        response = await editor.request_permission(session_id=session, tool_call=call, options=options_for(question))
    except (RequestError, ValueError):  # the editor cannot ask, or its answer is no answer
        return question.default
    outcome = response.outcome
    if isinstance(outcome, acp.AllowedOutcome) and outcome.option_id in question.choices:
        return outcome.option_id
    return question.default
