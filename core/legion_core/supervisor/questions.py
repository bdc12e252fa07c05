"""Questions for the user, from any depth."""

import asyncio
from itertools import count

from legion_core.ledger.ledger import Ledger
from legion_core.protocol.errors import Refusal
from legion_core.protocol.events import Notice
from legion_core.protocol.permissions import Shown
from legion_core.protocol.records import PlanPreview, Question


class Questions:
    """The questions that wait for the user, each with whoever awaits its answer."""

    def __init__(self, ledger: Ledger, interactive: bool) -> None:
        self._ledger = ledger
        self._interactive = interactive
        self.open: dict[int, tuple[Question, asyncio.Future[str]]] = {}
        stale = ledger.load(Question)
        for question in stale:  # whoever asked will ask again
            ledger.drop(question)
        self._keys = count(max((question.key for question in stale), default=0) + 1)

    async def ask(
        self,
        node: int,
        title: str,
        text: str = "",
        choices: tuple[str, ...] = ("yes", "no"),
        default: str = "no",
        plan: PlanPreview | None = None,
        file: str | None = None,
        meanings: tuple[str, ...] = (),
        mr: int | None = None,
        always: bool = False,  # the caller knows that a client will answer
        shown: Shown | None = None,
        can_wait: bool = False,
    ) -> str:
        """Waits for as long as it takes, through hang-ups. With no app the answer is the default."""
        if not (self._interactive or always):
            self._ledger.emit(Notice(f"{title} Nobody can be asked, so the answer is: {default or 'none'}.", "warning"))
            return default
        question = Question(
            key=next(self._keys),
            node=node,
            title=title,
            text=text,
            choices=choices,
            default=default,
            plan=plan,
            file=file,
            mr=mr,
            meanings=meanings,
            shown=shown,
            can_wait=can_wait,
        )
        answer = asyncio.get_running_loop().create_future()
        self.open[question.key] = question, answer
        self._ledger.save(question)
        try:
            return str(await answer)
        finally:
            del self.open[question.key]
            self._ledger.drop(question)

    def answer(self, key: int, text: str) -> None:
        if key not in self.open or self.open[key][1].done():
            raise Refusal("NOT_FOUND", "That question has been answered or withdrawn.")
        question, answer = self.open[key]
        is_change = question.plan is not None and bool(text.strip())
        if question.choices and not is_change and text not in (*question.choices, question.default):
            raise Refusal("INVALID_PARAMS", f"The answer must be one of: {', '.join(question.choices)}.")
        answer.set_result(text)
