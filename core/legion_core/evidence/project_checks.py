"""Which checks a project has: those that the user set or edited, or else those found, which they are shown once."""

import asyncio
from pathlib import Path

from msgspec import Struct, to_builtins

from legion_core.config.files import convert, editing, read_json
from legion_core.config.paths import state_dir
from legion_core.evidence.discovery import find_checks
from legion_core.evidence.runners import one_runner_each
from legion_core.protocol.errors import BadSetup
from legion_core.protocol.records import ROOT
from legion_core.supervisor.supervisor import Supervisor
from legion_core.supervisor.tree import ANY

TITLE = "Use these checks for every merge request?"
EXPLANATION = "Legion found them in the project, and remembers your answer."
MEANINGS = ("no agent can skip or change them", "change them in your editor first")
HEADING = "# One command a line, run in the repository's top folder. With no line, there are no checks.\n"


class Answer(Struct):
    """The user's, for one project."""

    commands: tuple[str, ...] | None = None  # None: whichever are found, so that they follow the project


class ProjectChecks:
    """One session's view of them."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._project = supervisor.session.project
        self._file = state_dir() / "checks.json"
        self._found: dict[object, tuple[str, ...]] = {}  # by tree, and by the virtualenvs that work
        self._finding = asyncio.Lock()
        self._asked = False

    async def commands(self, tree: str, *, ask: bool) -> tuple[str, ...]:
        """Never waits for the user: an edit holds from the next verification on."""
        lines = await self._lines(tree, ask=ask)
        return tuple(command for line in lines for command in one_runner_each(line))

    async def _lines(self, tree: str, *, ask: bool) -> tuple[str, ...]:
        if (chosen := self._supervisor.config.settings.subagents.legion.verify) is not None:
            return chosen
        answer = self._answer()
        if answer and answer.commands is not None:
            return answer.commands
        found = await self._find(tree)
        if ask and found and answer is None and self._supervisor.options.interactive and not self._asked:
            self._asked = True
            self._supervisor.spawn(self._ask_while_attended(found))
        return found

    async def _find(self, tree: str) -> tuple[str, ...]:
        workspaces = self._supervisor.workspaces
        async with self._finding:
            dependencies = await workspaces.machine.dependencies.get()
            key = tree, dependencies.environments
            if key not in self._found:
                repository = await workspaces.repository()
                self._found[key] = await find_checks(repository, tree, dependencies, self._supervisor.shells.env)
        return self._found[key]

    def _answer(self) -> Answer | None:
        saved = read_json(self._file).get(self._project)
        return None if saved is None else convert(saved, Answer, self._file, self._project)

    async def _ask_while_attended(self, found: tuple[str, ...]) -> None:
        """An open question keeps an engine alive, and this one can as well be put in the next session."""
        supervisor = self._supervisor
        asking = supervisor.spawn(self._ask(found))
        detached = supervisor.folder.detached
        await supervisor.tree.until(lambda: asking.done() or (detached.exists() and not supervisor.busy), ANY)
        asking.cancel()
        await asyncio.wait([asking])
        supervisor.tree.ring(ANY)

    async def _ask(self, found: tuple[str, ...]) -> None:
        questions = self._supervisor.questions
        text = "\n".join([*found, "", EXPLANATION])
        choice = await questions.ask(ROOT, TITLE, text, ("use", "edit"), "use", meanings=MEANINGS, can_wait=True)
        answer = Answer()
        if choice == "edit":
            draft = Path(self._supervisor.folder.path, "checks.txt")
            draft.write_text(HEADING + "".join(f"{command}\n" for command in found))
            text = f"Change {draft} in your editor, and save it."
            choice = await questions.ask(ROOT, "Edit the checks", text, ("done", "cancel"), "cancel", file=str(draft))
            if choice != "done":
                return
            lines = map(str.strip, draft.read_text(errors="replace").splitlines())
            answer = Answer(tuple(line for line in lines if line and not line.startswith("#")))
        try:
            with editing(self._file, private=True) as projects:
                projects[self._project] = to_builtins(answer)
        except BadSetup as error:
            self._supervisor.warn(f"Your answer about the checks could not be kept. {error}")
