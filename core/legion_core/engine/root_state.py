"""The root's queues, transcript and model, for clients that show more of them than events tell."""

import copy
from typing import get_args

import msgspec
from msgspec.structs import force_setattr, replace

from legion_core.config.model import Model, Price
from legion_core.llm.families import effort_of, family_of, reasons
from legion_core.llm.gateway import DEFAULT_WINDOW
from legion_core.llm.request import Request
from legion_core.protocol import commands
from legion_core.protocol.commands import ModelFacts, RootState
from legion_core.protocol.errors import Refusal
from legion_core.protocol.messages import Level
from legion_core.protocol.records import ROOT
from legion_core.supervisor.feature import Feature
from legion_core.supervisor.lifecycle import Lifecycle
from legion_core.supervisor.records import Urgency
from legion_core.supervisor.tree import ANY

LONGEST_NOTE = 20_000  # characters
DEFAULT_MAX_TOKENS = 16_384  # what Pi says of a model that states none


class RootCommands(Feature):
    """The commands that read or change the root, besides those of its conversation."""

    supervisor: Lifecycle

    def __init__(self, supervisor: Lifecycle) -> None:
        super().__init__(supervisor)
        self.commands = {
            commands.ShowRoot: self._show,
            commands.ReadMessages: lambda _: self.ledger.read(lambda reader: reader.messages(ROOT)),
            commands.DescribeModels: self._models,
            commands.ClearQueue: self._clear_queue,
            commands.Configure: self._configure,
            commands.Rename: self._rename,
            commands.KeepNote: self._keep_note,
            commands.AwaitQuiet: lambda _: self.tree.until(lambda: not supervisor.busy, ANY),
            commands.Flush: lambda _: self.ledger.flush(),
        }
        self.slashes = {"name": self._name}

    async def _keep_note(self, note: commands.KeepNote) -> None:
        text, asked = (self.supervisor.masked(words)[:LONGEST_NOTE] for words in (note.text, note.asked))
        self.ledger.note(note.place, text, note.level, asked)

    async def _show(self, command: commands.ShowRoot) -> RootState:
        root = self.tree.root
        assignment = self.tree.assignments[ROOT]
        run = self.supervisor.runs.get(ROOT)
        queued = self.supervisor.inboxes.queued()
        return RootState(
            node=copy.copy(root),
            title=self.session.title,
            in_turn=bool(root.status in ("running", "waiting") and run and run.in_turn),
            interrupted=assignment.cut,
            result=assignment.result,
            messages=self.ledger.lengths[ROOT],
            context_from=assignment.context_from,
            steering=queued.steering,
            follow_ups=queued.follow_ups,
            steering_singly="urgent" in self.supervisor.inboxes.singly,
            follow_ups_singly="info" in self.supervisor.inboxes.singly,
            auto_compaction=self.config.settings.compaction.enabled,
        )

    async def _models(self, command: commands.DescribeModels) -> list[ModelFacts]:
        models = self.config.models
        if command.enabled:
            return [_facts(model, 0) for model, _ in models.enabled()]
        if command.all:
            return [_facts(model, 0) for model in models.usable()]
        return [_facts(model, self.tree.root.context_window) for model in models.matches(self.tree.root.model)[:1]]

    async def _clear_queue(self, command: commands.ClearQueue) -> list[str]:
        urgencies = ("info",) if command.only_follow_ups else ("info", "urgent")
        inboxes = self.supervisor.inboxes
        taken = inboxes.take(self.tree.root, lambda one: one.kind == "user" and one.urgency in urgencies)
        return [letter.text for letter in taken]

    async def _configure(self, command: commands.Configure) -> None:
        queues: dict[Urgency, bool | None] = {"urgent": command.steering_singly, "info": command.follow_ups_singly}
        for urgency, singly in queues.items():
            if singly:
                self.supervisor.inboxes.singly.add(urgency)
            elif singly is not None:
                self.supervisor.inboxes.singly.discard(urgency)
        if command.auto_compaction is not None:  # in place, because running agents hold these very settings
            force_setattr(self.config.settings.compaction, "enabled", command.auto_compaction)
        if command.auto_retry is not None:
            self.supervisor.gateway.retry = replace(self.supervisor.gateway.retry, enabled=command.auto_retry)

    async def _rename(self, command: commands.Rename) -> str:
        if not (title := " ".join(self.supervisor.masked(command.title).split())[:200]):
            raise Refusal("INVALID_PARAMS", "A session's name cannot be empty.")
        self.session.title = title
        self.session.is_named = True
        self.ledger.save(self.session)
        return title

    async def _name(self, rest: str) -> str:
        title = await self._rename(commands.Rename(rest)) if rest else self.session.title
        return f"This session is called “{title}”." if title else "This session has no name yet."


def _facts(model: Model, window: int) -> ModelFacts:
    family = family_of(model.id)
    efforts = [effort_of(Request(model, level, "", [], [], "")) for level in get_args(Level)]
    return ModelFacts(
        id=model.id,
        name=model.id,
        api=model.api,
        provider=model.provider,
        base_url=model.base_url,
        reasoning=reasons(model),
        input=["text", "image"] if model.images else ["text"],
        context_window=window or model.context_window or family.window or DEFAULT_WINDOW,
        max_tokens=model.max_tokens or family.max_tokens or DEFAULT_MAX_TOKENS,
        cost=msgspec.to_builtins(model.price or Price()),
        levels=list(dict.fromkeys(effort.level for effort in efforts if effort)),
    )
