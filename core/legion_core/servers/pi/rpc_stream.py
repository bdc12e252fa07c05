"""All that `--mode rpc` writes: responses, events, and questions as Pi's extension dialogs."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from legion_core.engine.local import Local
from legion_core.protocol.commands import Answer, ShowRoot
from legion_core.protocol.errors import Refusal
from legion_core.protocol.events import Event, Notice, Queued
from legion_core.protocol.pi_messages import Json
from legion_core.protocol.records import Question
from legion_core.servers.pi.stream import Put, Stream

NOTHING = object()  # a response with no `data`, which is not the same as null


class RpcStream(Stream):
    """A stream that also carries responses, and keeps them in the order that Pi's clients expect."""

    def __init__(self, engine: Local, put: Put) -> None:
        super().__init__(engine, put)
        self._held: list[Json] | None = None
        self._shown: dict[str, Json] = {}
        self._notices = 0

    async def open(self) -> None:
        state = await self.send(ShowRoot())
        self._queues = queues(state.steering, state.follow_ups)
        self._shown = {"queue_update": self._queues, "thinking_level_changed": {"level": state.node.thinking or "off"}}
        await super().open()

    def tell(self, events: list[Event]) -> None:
        for event in events:
            # The prompt that starts a run is not queued.
            if isinstance(event, Queued) and (self._held is None or len(event.steering + event.follow_ups) != 1):
                self._queues = queues(event.steering, event.follow_ups)
        told = list(self.narrator.tell(events))
        if self._held is not None:
            self._held += told
            told = []
        dialogs = [dialog for event in events if (dialog := self._dialog(event))]
        self.write([*self.tree_events(events), *dialogs, *self._changes(), *told])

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

    def _changes(self) -> Iterator[Json]:
        now = {"thinking_level_changed": {"level": self.root.thinking or "off"}, "queue_update": self._queues}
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
        name = self.name_of(event)
        shown = "\n".join(filter(None, [event.shown.path, event.shown.text])) if event.shown else ""
        text = "\n\n".join(filter(None, [event.text, shown]))
        if event.choices in (("yes", "no"), ("yes", "always", "no")):
            return self._request(name, "confirm", title=event.title, message=text)
        title = "\n\n".join(filter(None, [event.title, text]))
        if event.choices:
            return self._request(name, "select", title=title, options=event.choices)
        return self._request(name, "input", title=title, placeholder=event.default)

    def _request(self, name: str, method: str, **fields: object) -> Json:
        return {"type": "extension_ui_request", "id": name, "method": method, **fields}

    async def answer(self, response: Json) -> None:
        """Anything but one of the choices dismisses the question. A response to no open question is ignored."""
        question = next((one for one in self.view.questions.values() if self.name_of(one) == response.get("id")), None)
        if question is None:
            return
        value = response.get("value")
        if isinstance(confirmed := response.get("confirmed"), bool):
            value = "yes" if confirmed else "no"
        if response.get("cancelled") or not isinstance(value, str) or value not in (question.choices or [value]):
            value = question.default
        with suppress(Refusal):
            await self.send(Answer(question.key, value))


def queues(steering: list[str], follow_ups: list[str]) -> Json:
    return {"steering": steering, "followUp": follow_ups}
