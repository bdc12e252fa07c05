"""The one reader of a model's verdict: the last {"ok": …, "reason": …} in its answer, fenced or bare."""

import re
from collections import deque

from msgspec import Struct

CANDIDATES = 500  # the last openings are tried, so that a message of a million braces costs nothing

_OPENING = r'\{\s*"'
_NUMBER = r"(?i)(?:comment ?)?#?([0-9]{1,9})"
_THINKING_TAG = r"(?i)(?<!`)<(/?)think(?:ing)?>"  # in backticks it is only spoken of


class Verdict(Struct, frozen=True):
    ok: bool
    reason: str = ""
    pick: str = ""  # the attempt that a race's reviewer chose
    answers: dict[int, str] = {}  # to comments, by their numbers


def without_thinking(text: str) -> str:
    """Some servers leave a model's thinking in its text, in tags. One whose template opens the tag sends only the
    closing one, and a reply that was cut off has only the opening one."""
    tags = list(re.finditer(_THINKING_TAG, text))
    if not tags:
        return text
    answer: list[str] = []
    read_to = 0
    opening: re.Match[str] | None = None
    for tag in tags:
        if not tag[1]:
            opening = opening or tag
            continue
        if opening:
            answer.append(text[read_to : opening.start()])
        read_to = tag.end()
        opening = None
    is_cut_off = opening and not text[read_to : opening.start()].rpartition("\n")[2].strip()
    answer.append(text[read_to : opening.start() if opening and is_cut_off else None])
    return "".join(answer).strip()


def _answers(verdict: dict[str, object]) -> dict[int, str]:
    given = verdict.get("answers")
    answers = {}
    for key, answer in given.items() if isinstance(given, dict) else ():
        if (number := re.fullmatch(_NUMBER, key.strip())) and isinstance(answer, str):
            answers[int(number[1])] = answer.strip()
    return answers


def split_verdict(text: str) -> tuple[str, Verdict | None]:
    """The answer without its verdict, and that verdict."""
    from json import JSONDecoder

    decoder = JSONDecoder(strict=False)
    text = without_thinking(text)
    verdict = None
    start = end = 0
    for opening in deque(re.finditer(_OPENING, text), CANDIDATES) if '"ok"' in text else ():
        if opening.start() < end:
            continue  # an object inside a verdict is only its detail
        try:
            found, found_end = decoder.raw_decode(text, opening.start())
        except (ValueError, RecursionError):
            continue
        if isinstance(found.get("ok"), bool):
            reason = str(found.get("reason") or "").encode(errors="replace").decode()
            verdict = Verdict(found["ok"], reason, str(found.get("pick") or "").strip(), _answers(found))
            start = opening.start()
            end = found_end
    before = text[:start]
    after = text[end:]
    fence = re.search(r"```\w{0,10}\s{0,10}$", before)
    if fence and after.lstrip().startswith("```"):
        return before[: fence.start()] + after.lstrip().removeprefix("```"), verdict
    return before + after, verdict
