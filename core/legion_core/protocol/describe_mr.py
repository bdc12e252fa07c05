"""Merge requests in words, the same for a model, the shell and the screens."""

from collections.abc import Iterable

from legion_core.protocol.commands import MergeOutcome, Review
from legion_core.protocol.comments import comment_text, saved
from legion_core.protocol.describe import awaits_commit, conflict_notes, names, plural, uncommitted_notice
from legion_core.protocol.evidence import Evidence, Grade, evidence_lines, skips_note
from legion_core.protocol.races import race_text
from legion_core.protocol.records import ACCEPTED, MergeRequest

MEANINGS: dict[Grade, str] = {
    "proven": "Verified: the checks fail without this change, and pass with it.",
    "passed": "Verified: the checks pass before and after, and would notice a break.",
    "tests-changed": "Not verified: the tests were changed to fit. Judge whether that is right.",
    "untested": "Not verified: the checks pass whether this change works or not.",
    "unchecked": "Not verified: a check could give no answer.",
}


def grade_word(mr: MergeRequest) -> str:
    """One that an earlier release opened has no grade."""
    return mr.evidence or ("verified" if mr.verified else "not verified")


def grade_text(mr: MergeRequest) -> str:
    """As in `proven: 3 new tests fail without this change`."""
    return f"{mr.evidence}: {mr.evidence_sentence}" if mr.evidence else grade_word(mr)


def size_text(mr: MergeRequest) -> str:
    return f"{plural(mr.files, 'file')}, +{mr.insertions} -{mr.deletions}"


def cautions(mr: MergeRequest) -> list[str]:
    """What to know before taking it, besides its grade."""
    notes = [] if mr.reviewed else ["not reviewed"]
    if mr.unfinished:
        notes.append(f"{plural(len(mr.unfinished), 'task')} unfinished")
    if mr.unsent and mr.status not in ACCEPTED:
        notes.append(f"{plural(mr.unsent, 'comment')} not sent")
    return notes


def assurance(mr: MergeRequest) -> str:
    """All that stands behind it, on one line."""
    return "; ".join([grade_text(mr), *cautions(mr)])


def publication(mr: MergeRequest) -> str:
    """How it stands with its pull request. Empty if it has none."""
    if not mr.url:
        return ""
    where = f"has changes to push to {pull_text(mr)}" if mr.is_ahead else f"published as {pull_text(mr)}"
    return f"{where}, with {withheld_text(mr)}" if mr.withheld else where


def pull_text(mr: MergeRequest) -> str:
    merged = f" ({mr.stack_merged} merged)" if mr.stack_merged else ""
    return f"{mr.stack} pull requests{merged}, up to {mr.url}" if mr.stack > 1 else mr.url or ""


def withheld_text(mr: MergeRequest) -> str:
    return f"{plural(mr.withheld, 'comment')} by {'someone' if mr.withheld == 1 else 'people'} without write access"


def mr_summary(mr: MergeRequest) -> str:
    """Its name and title, and under them what stands behind it."""
    return f"{mr.id}: {mr.title}\n  {assurance(mr)}"


def checks_and_review(mr: MergeRequest) -> str:
    """For a model."""
    reviewed = "reviewed" if mr.reviewed else "NOT reviewed"
    verified = "verified" if mr.verified else "NOT verified"
    parts = [size_text(mr), f"{reviewed}, {verified}"]
    if mr.evidence == "tests-changed":
        parts[1] = f"checks pass; tests edited, {'reviewer approved' if mr.reviewed else reviewed}"
    if mr.evidence:
        parts.append(f"grade {grade_text(mr)}")
    if mr.unfinished:
        parts.append(f"unfinished: {names(mr.unfinished)}")
    if awaits_commit(mr):
        parts.append("needs the user's uncommitted work, so they commit that and merge, or run `legion mr apply`")
    return "; ".join(parts)


def mr_listing(mrs: Iterable[MergeRequest]) -> str:
    lines = [f"{mr.id} {mr.status_text} → {mr.target}: {mr.title} ({checks_and_review(mr)})" for mr in mrs]
    return "\n".join(lines) or "There are no merge requests."


def merged_text(outcomes: list[MergeOutcome]) -> str:
    """Those that did not land come last, where they are seen."""
    landed = [outcome.text for outcome in outcomes if outcome.merged]
    refused = [outcome.text for outcome in outcomes if not outcome.merged]
    return "\n".join([*landed, *refused, f"Merged {len(landed)} of {len(outcomes)}."])


def edits_notice(mr: MergeRequest, edited: tuple[str, ...]) -> str:
    """Empty if the user has edited nothing."""
    if not edited:
        return ""
    return (
        f"The worktree of {mr.id} has edits that its merge request lacks: {names(edited)}. "
        f"`legion mr update {mr.id}` (u in /mr) takes them in and checks them. "
        f"To leave them out, name the commit: {mr.id}@{mr.commit[:12]}."
    )


def verdict_text(review: Review) -> str:
    """With the findings that did not block it."""
    return f"{review.verdict}\n\n{review.findings}".strip()


def whole_report(review: Review) -> str:
    """The author's report, if it says more than the commit message."""
    return review.report.strip() if " ".join(review.report.split()) not in " ".join(review.message.split()) else ""


def _evidence_text(evidence: Evidence) -> str:
    """Less the grade, which is at the head."""
    return "\n".join([*evidence_lines(evidence)[1:], skips_note(evidence.checks)])


def review_text(review: Review) -> str:
    mr = review.mr
    head = f"{mr.id} · {mr.status_text} · into {mr.target} · {mr.commit[:12]} · {size_text(mr)}\n{assurance(mr)}"
    report = whole_report(review)
    parts = {
        "Evidence": _evidence_text(review.evidence) if review.evidence else "",
        "Race": race_text(review.race) if review.race else "",
        "Unfinished tasks": "\n".join(mr.unfinished),
        "Review": verdict_text(review),
        "Comments": "\n\n".join(map(comment_text, saved(review.comments))),
        "Commits": "\n".join(f"{number}. {message}" for number, message in enumerate(review.commits, 1)),
        "The author's report": report,
        "Contract": review.contract,
        "Verification": review.log,
        "Diff": review.patch,
    }
    sections = [f"## {title}\n{text.rstrip()}" for title, text in parts.items() if text.strip()]
    warnings = [edits_notice(mr, review.edited), uncommitted_notice(mr), *conflict_notes(review.conflicts)]
    opening = [head, *warnings, publication(mr), mr.detail, review.message.strip()]
    return "\n\n".join(filter(None, [*opening, *sections]))
