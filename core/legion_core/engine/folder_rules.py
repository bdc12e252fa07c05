"""Gives an agent the instructions of a folder, or of a kind of file, when it first works there."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from legion_core.agent.prompt import project_instructions
from legion_core.config.instructions import Instructions, Text
from legion_core.config.notes import Notes
from legion_core.protocol.messages import FROM_LEGION, ToolCall
from legion_core.protocol.records import Node, Record
from legion_core.supervisor.feature import Draft, Feature
from legion_core.supervisor.supervisor import Supervisor
from legion_core.system.files import within
from legion_core.tools.toolbox import named_path

OPENING = "Follow these instructions in your work on {where}:"
MOST_WORDS = 40  # of a command, that are looked up as paths


class GivenRules(Record, tag="given-rules", kw_only=True):
    """Keyed like its node."""

    key: int
    wanted: bool = True
    places: dict[str, int]  # where in its transcript each file was given, since a summary may drop it


class FolderRules(Feature):
    """The files are read from the user's checkout: in a worktree, an agent may have written them."""

    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__(supervisor)
        self._given = {record.key: record for record in self.ledger.load(GivenRules)}
        self._by_folder: dict[Path, list[Text]] = {}

    def reconfigured(self) -> None:
        self._by_folder.clear()

    def launched(self, node: Node, draft: Draft) -> None:
        if not draft.role.inherit_project_context:
            self._given[node.key] = GivenRules(key=node.key, wanted=False, places={})
            self.ledger.save(self._given[node.key])

    def around_call(self, node: Node, call: ToolCall) -> None:
        given = self._given.get(node.key) or GivenRules(key=node.key, places={})
        if not given.wanted:
            return
        remembered_from = self.tree.assignments[node.key].context_from
        due: dict[str, list[Text]] = {}
        for path in self._paths(node, call):
            for where, texts in self._rules_for(path):
                for file, text in texts:
                    if given.places.get(str(file), -1) < remembered_from:
                        given.places[str(file)] = self.ledger.lengths[node.key]
                        due.setdefault(where, []).append((file, text))
        if due:
            self._given[node.key] = given
            self.ledger.save(given)
            parts = (f"{OPENING.format(where=where)}\n{project_instructions(texts)}" for where, texts in due.items())
            self.supervisor.send(node, "reminder", "\n\n".join(parts), envelope=FROM_LEGION)

    def _paths(self, node: Node, call: ToolCall) -> Iterator[str]:
        """Those that a call names, from the top of its agent's workspace."""
        workspace = self.tree.assignments[node.key].workspace
        if path := named_path(call, node.cwd, self.session.project, workspace):
            named = [str(path)]
        else:
            words = re.findall(r"[\w./@+-]+", str(call.arguments.get("command", ""))[:2000])[:MOST_WORDS]
            places = (os.path.normpath(os.path.join(node.cwd, word)) for word in words)
            named = list(filter(os.path.lexists, places))
        yield from (path.removeprefix(workspace).lstrip("/") for path in named if within(path, workspace))

    def _rules_for(self, path: str) -> Iterator[tuple[str, list[Text]]]:
        folder = ""
        for name in filter(None, path.split("/")):
            if name in ("node_modules", "site-packages", ".claude", ".git"):  # what is there is not the project's word
                break
            folder += f"{name}/"
            if os.path.isdir(f"{self.config.root}/{folder}"):
                yield folder, self._in_folder(self.config.root / folder)
        for rule in self.config.scoped_rules:
            if rule.covers(self.config.root / path):
                yield ", ".join(rule.globs), rule.texts

    def _in_folder(self, folder: Path) -> list[Text]:
        if folder not in self._by_folder:
            notes = Notes()
            texts = Instructions(self.config.root, notes, trusted=self.config.may_reach_out).in_deeper(folder)
            in_prompt = {text for _, text in self.config.context_files}
            self._by_folder[folder] = [(file, text) for file, text in texts if text not in in_prompt]
            for warning in notes.warnings:
                self.supervisor.warn(warning)
        return self._by_folder[folder]
