"""All that `--mode rpc` writes: responses, events, and questions as Pi's extension dialogs."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from legion_core.protocol.errors import Refusal
from legion_core.protocol.events import Event, Notice
from legion_core.protocol.pi_messages import Json
from legion_core.protocol.records import Question
from legion_tui.cli.pi import JsonPrinter

NOTHING = object()  # a response with no `data`, which is not the same as null


class RpcPrinter(JsonPrinter):
    def open(self) -> None:
        self._heard = asyncio.Event()
        self._held: list[Json] | None = None
        self._shown = {"queue_update": self.queues(), "thinking_level_changed": self._thinking()}
        self._notices = 0

    def hear(self, events: list[Event]) -> None:
        told = list(self.narrator.tell(events))
        if self._held is not None:
            self._held += told
            told = []
        dialogs = [dialog for event in events if (dialog := self._dialog(event))]
        self.write([*self.tree_events(events), *dialogs, *self._changes(), *told])
        self._heard.set()

    async def until(self, condition: Callable[[], object]) -> None:
        """Wait for `condition`, looking again after each event."""
        while not condition():
            self._heard.clear()
            await self._heard.wait()

    @contextmanager
    def holding(self) -> Iterator[None]:
        """Keep the conversation back, so that a prompt's response comes before the run that it starts."""
        if self._held is not None:
            yield
            return
        held = self._held = []
        try:
            yield
        finally:
            self._held = None
            self.write(held)

    def respond(self, command: Json, data: object = NOTHING) -> None:
        self._respond(command, {"success": True} if data is NOTHING else {"success": True, "data": data})

    def refuse(self, command: Json, why: str) -> None:
        self._respond(command, {"success": False, "error": why})

    def _respond(self, command: Json, outcome: Json) -> None:
        name = {"id": command["id"]} if "id" in command else {}
        self.write([*self._changes(), {**name, "type": "response", "command": command["type"], **outcome}])

    def queues(self) -> Json:
        """What the user has sent, and the root has yet to read."""
        unread = [
            letter for letter in self.supervisor.inboxes.letters(self.supervisor.tree.root) if letter.kind == "user"
        ]
        return {
            "steering": [letter.text for letter in unread if letter.urgency == "urgent"],
            "followUp": [letter.text for letter in unread if letter.urgency != "urgent"],
        }

    def _thinking(self) -> Json:
        return {"level": self.supervisor.tree.root.thinking or "off"}

    def _changes(self) -> Iterator[Json]:
        now = {"thinking_level_changed": self._thinking()}
        if self._held is None:  # the prompt that starts a run is not queued
            now["queue_update"] = self.queues()
        for kind, state in now.items():
            if self._shown[kind] != state:
                self._shown[kind] = state
                yield {"type": kind, **state}

    def notice(self, text: str, level: str = "info") -> Json:
        self._notices += 1
        return self._request(f"notice-{self._notices}", "notify", message=text, notifyType=level)

    def _dialog(self, event: Event) -> Json | None:
        if isinstance(event, Notice):
            return self.notice(event.text, event.level)
        if not isinstance(event, Question):
            return None
        name = self._name_of(event)
        if event.choices == ("yes", "no"):
            return self._request(name, "confirm", title=event.title, message=event.text)
        title = "\n\n".join(filter(None, [event.title, event.text]))
        if event.choices:
            return self._request(name, "select", title=title, options=event.choices)
        return self._request(name, "input", title=title, placeholder=event.default)

    def _name_of(self, question: Question) -> str:
        """With the session in it, so that a late answer cannot consent to something else."""
        return f"{self.supervisor.session.key}-question-{question.key}"

    def _request(self, name: str, method: str, **fields: object) -> Json:
        return {"type": "extension_ui_request", "id": name, "method": method, **fields}

    def answer(self, response: Json) -> None:
        """Anything but one of the choices dismisses the question. A response to no open question is ignored."""
        questions = self.supervisor.questions
        for question, _ in questions.open.values():
            if self._name_of(question) == response.get("id"):
                value, confirmed = response.get("value"), response.get("confirmed")
                value = ("yes" if confirmed else "no") if isinstance(confirmed, bool) else value
                valid = isinstance(value, str) and (value in question.choices or not question.choices)
                with suppress(Refusal):
                    questions.answer(
                        question.key, str(value) if valid and not response.get("cancelled") else question.default
                    )
