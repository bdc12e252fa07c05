"""Makes a commit message that is fit for a log from an author's report. The whole report stays with the MR."""

import re
import textwrap

WIDTH = 72
BODY = 1200  # characters

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_LABEL = re.compile(r"[#*\s]*(summary|description|report|done|changes|what changed( and why)?)[*:.!\s]*", re.IGNORECASE)
_SUBJECT_LABEL = re.compile(r"^(commit )?(subject|message)\**:\**\s*", re.IGNORECASE)
# Where a report stops saying what changed and why: a heading, a code block, a table, a rule, or how it was checked.
_APPENDIX = re.compile(
    r"#+ |```|~~~|\||---|\**(checks?|tests?|testing|verification|verified|verdict)( run| I ran)?\**:", re.IGNORECASE
)
_ITEM = re.compile(r"\s*([-*+]|\d+[.)]) ")


def commit_message(report: str, reason: str, goal: str) -> str:
    """If the report says too little, the verdict's reason says what, and the task says why."""
    first, *rest = _lines(report) or _lines(reason) or _lines(goal) or [""]
    subject = _SUBJECT_LABEL.sub("", first.strip("#*` \t")).strip("*` ") or "Apply an agent's work"
    if len(subject) > WIDTH:
        rest.insert(0, subject)
        sentence = subject.partition(". ")[0]
        subject = textwrap.shorten(sentence, WIDTH, placeholder="") or sentence[:WIDTH]
    body = _body(rest) or _body(_lines(f"The task: {goal.strip()}"))
    return f"{subject}\n\n{body}\n"


def _lines(text: str) -> list[str]:
    """Less those that only announce the next."""
    lines = [line.rstrip() for line in _CONTROL.sub("", text[:20_000]).split("\n") if not _LABEL.fullmatch(line)]
    text = "\n".join(lines).strip()
    return text.split("\n") if text else []


def _body(lines: list[str]) -> str:
    body = ""
    for line in lines:
        if _APPENDIX.match(line.lstrip()):
            break
        if len(body) + len(line) > BODY:
            if body.strip():
                break
            line = textwrap.shorten(line, BODY, placeholder=" …")
        item = _ITEM.match(line)
        indent = " " * item.end() if item and item.end() < 12 else ""
        body += textwrap.fill(line, WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)
        body += "\n"
    return re.sub(r"\n{3,}", "\n\n", body).strip()
