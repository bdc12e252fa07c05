"""Asks the user whether workspaces may reach a host, once for each host."""

import asyncio
from collections import Counter

from legion_core.config.files import convert, editing, read_json
from legion_core.config.paths import state_dir
from legion_core.protocol.errors import BadSetup
from legion_core.supervisor.questions import Questions

CHOICES = ("now", "always", "no")
MEANINGS = ("allow it until this session ends", "allow it from now on, in this project", "refuse it for this session")


class HostQuestions:
    """A session's answers about hosts, and the ones that the user gave for good in this project."""

    def __init__(self, questions: Questions, project: str) -> None:
        self._questions = questions
        self._project = project
        self._file = state_dir() / "hosts.json"
        self._decisions: dict[str, asyncio.Task[bool]] = {}
        self._waiters: Counter[str] = Counter()

    async def allows(self, node_key: int, who: str, host: str) -> bool:
        """`who` names the agent or the check that wants `host`."""
        if host not in self._decisions:
            self._decisions[host] = asyncio.create_task(self._decide(node_key, who, host))
        decision = self._decisions[host]
        self._waiters[host] += 1
        try:
            return await asyncio.shield(decision)
        finally:
            self._waiters[host] -= 1
            if not self._waiters[host] and not decision.done():
                del self._decisions[host]
                decision.cancel()

    async def _decide(self, node_key: int, who: str, host: str) -> bool:
        risk = "every agent can download from it and send it data, your code included"
        text = f"The sandbox does not allow that host yet. If you allow it, {risk}."
        try:
            if host in await asyncio.to_thread(self._saved):
                return True
        except BadSetup as error:
            text += f'\n\nUntil this is put right, "always" lasts only for this session: {error}'
        answer = await self._questions.ask(node_key, f"Let {who} reach {host}?", text, CHOICES, "no", meanings=MEANINGS)
        if answer == "always":
            try:
                await asyncio.to_thread(self._save, host)
            except BadSetup as error:
                title = f"{host} is allowed for this session only."
                await self._questions.ask(node_key, title, str(error), ("ok",), "ok")
        return answer != "no"

    def _saved(self) -> list[str]:
        return convert(read_json(self._file).get(self._project, []), list[str], self._file, self._project)

    def _save(self, host: str) -> None:
        with editing(self._file, private=True) as projects:
            projects[self._project] = sorted({*self._saved(), host})
