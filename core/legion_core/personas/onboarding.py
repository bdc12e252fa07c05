"""Setting personas up: by interview, from a manifest, or with the least that works."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, field

from legion_core.agent.prompt import join, template
from legion_core.config.load import Config, load_config
from legion_core.config.trust import Trust, decide_trust
from legion_core.ledger import sessions
from legion_core.ledger.reader import Unwritten, reading
from legion_core.personas import manifest as manifests
from legion_core.personas.manifest import Agent, Baseline, Docs, Manifest
from legion_core.personas.roster import SET_ASIDE, Roster, describe_personas, untrusted_advice
from legion_core.protocol.errors import BadSetup, Refusal
from legion_core.protocol.records import ROOT, Record
from legion_core.protocol.tools import Arguments, ToolResult, answer, failure
from legion_core.supervisor.feature import Call, Feature, tree_tool
from legion_core.supervisor.supervisor import NO_MODEL, Supervisor

USUAL_MANIFEST = "init-data/personas.yaml"
SESSIONS_SEARCHED = 20
ABOUT = "Keep the draft (save), show it to the user and create it if they agree (create), or stop (leave)."
WILL_TRUST = "Creating them trusts this project's configuration until Legion exits."
TRUSTED_FOR_NOW = "This project's configuration is trusted until Legion exits; /trust makes that last."


class Interview(Record, tag="onboarding", kw_only=True):
    key: int = 0
    state: Literal["open", "left", "done"]
    out: str
    notes: str = ""
    draft: Manifest = field(default_factory=Manifest)


class Parameters(Arguments, kw_only=True):
    action: Literal["save", "create", "leave"]
    notes: Annotated[str | None, Meta(description="All that you have learnt, and what is still to ask")] = None
    baseline: Annotated[Baseline | None, Meta(description="What every persona shares")] = None
    agents: Annotated[list[Agent], Meta(description="All of them", max_length=manifests.MOST_PERSONAS)] | None = None


def earlier_interview(cwd: Path) -> Interview | None:
    """The project's latest, unless it was finished."""
    for folder in sessions.folders(cwd)[:SESSIONS_SEARCHED]:
        with suppress(Unwritten, BadSetup), reading(folder.ledger) as reader:
            if found := reader.records(Interview):
                return None if found[0].state == "done" else found[0]
    return None


def _laid_over(draft: Manifest, written: Manifest) -> Manifest:
    """A manifest that the user has named wins, and the draft keeps what that does not speak of."""
    agents = {agent.name: agent for agent in (*draft.agents, *written.agents)}
    return Manifest(
        baseline=draft.baseline if written.baseline == Baseline() else written.baseline,
        docs=Docs(draft.docs.files | written.docs.files),
        agents=list(agents.values())[-manifests.MOST_PERSONAS :],
    )


class Onboarding(Feature):
    """A session's interview about personas, and the writing of the files that come of it."""

    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__(supervisor)
        self._cwd = Path(self.session.cwd)
        self._interview = next(iter(self.ledger.load(Interview)), None)
        self.tools = {"persona_setup": tree_tool("persona_setup", ABOUT, Parameters, self._run)}

    @property
    def under_way(self) -> bool:
        return self._interview is not None and self._interview.state == "open"

    def leave(self) -> None:
        """The caller briefs the root afresh."""
        if self._interview and self.under_way:
            self._keep(self._interview, "left")

    def _keep(self, interview: Interview, state: Literal["open", "left", "done"]) -> None:
        self._interview = interview
        interview.state = state
        self.ledger.save(interview)

    def _roster(self) -> Roster:
        """As the files are now. Personas take effect only in a trusted project, so nothing unseen may be in it."""
        config = load_config(self._cwd, approve=self.options.approve, team=self.options.team)
        if config.untrusted:
            raise BadSetup(untrusted_advice(config))
        if self._trust(config) == "declined":
            raise BadSetup("Personas are project configuration, which you have chosen not to trust here. See /trust.")
        return Roster(config, str(self._cwd))

    async def _unfinished(self) -> Interview | None:
        if self._interview:
            return None if self._interview.state == "done" else self._interview
        return await asyncio.to_thread(earlier_interview, self._cwd)

    async def begin(self, out: str | None) -> str:
        roster = self._roster()
        if not self.tree.root.model:
            raise BadSetup(f"The interview needs a model; /persona quick-start does not.\n{NO_MODEL}")
        earlier = await self._unfinished()
        path = self._place(out) if out else Path(earlier.out) if earlier else roster.home / USUAL_MANIFEST
        written = await asyncio.to_thread(manifests.read_manifest, path) if os.path.lexists(path) else Manifest()
        interview = earlier or Interview(state="open", out="")
        if interview.out != str(path) or interview.draft == Manifest():
            interview.draft = _laid_over(interview.draft, written)
        draft = await asyncio.to_thread(manifests.as_yaml, interview.draft) if interview.draft != Manifest() else ""
        interview.out = str(path)
        self.session.persona = None
        self._keep(interview, "open")
        self.supervisor.refresh_root()
        opening = f"Let's {'go on setting' if earlier else 'set'} up this project's personas."
        present = f"It already has these, which stay as they are:\n{describe_personas(roster.personas)}"
        notes = interview.notes and f"Your notes so far:\n{interview.notes}"
        draft = draft and f"The draft so far:\n{draft}"
        self.supervisor.tell_root(join(opening, present if roster.personas else "", notes, draft))
        return ""

    def _place(self, written: str) -> Path:
        return Path(os.path.normpath(self._cwd / os.path.expanduser(written)))

    async def _run(self, call: Call, given: Parameters) -> ToolResult:
        interview = self._interview
        assert interview, "the tool is offered only during an interview"
        interview.notes = interview.notes if given.notes is None else given.notes
        interview.draft.baseline = given.baseline or interview.draft.baseline
        interview.draft.agents = given.agents or interview.draft.agents
        self._keep(interview, "left" if given.action == "leave" else "open")
        if given.action == "save":
            try:
                manifests.check(interview.draft, Roster(self.config, str(self._cwd)))
            except Refusal as refusal:
                return failure(f"Saved, but it could not be created like this. {refusal.message}")
            return answer("Saved.")
        if given.action == "leave":
            self.supervisor.refresh_root()
            return answer(SET_ASIDE)
        if not self.options.interactive:
            await self._files(interview.draft, interview)
            how = "`/persona init --plan` shows the files, and `/persona init --yes` creates them"
            return answer(f"The draft is saved, but nobody can be asked in this run. Tell the user that {how}.")
        self.supervisor.block(call.node)
        if not await self._agreed(interview.draft, interview):
            return answer("The user said no, and nothing was created. Ask what they would like changed.")
        return answer(await self._create(interview.draft, interview))

    async def apply(self, file: str | None, *, plan: bool, yes: bool) -> str:
        """A manifest, or with no `file` the interview's draft."""
        interview = None if file else await self._unfinished()
        if file:
            manifest = await asyncio.to_thread(manifests.read_manifest, self._place(file))
        elif interview:
            manifest = interview.draft
        else:
            raise BadSetup("There is no draft. /persona onboard makes one; --from FILE names a manifest.")
        if plan or not (yes or self.options.interactive):
            shown = manifests.preview(*await self._files(manifest, interview))
            return shown if plan else f"{shown}\n\nNothing was created, since nobody can be asked. Add --yes."
        agreed = yes or await self._agreed(manifest, interview)
        return await self._create(manifest, interview) if agreed else "Cancelled."

    async def quick_start(self) -> str:
        about = "Takes any request, and knows when to ask a specialist"
        prompt = template("persona-generalist")
        generalist = Agent(name="generalist", role="generalist", primary=True, description=about, prompt=prompt)
        agents = [] if self._roster().generalists else [generalist]
        baseline = Baseline(prompt=template("persona-baseline"))
        return await self._create(Manifest(baseline=baseline, agents=agents), None)

    async def _files(self, manifest: Manifest, interview: Interview | None) -> tuple[dict[Path, str], Path]:
        roster = self._roster()
        out = Path(interview.out) if interview else None
        return await asyncio.to_thread(manifests.files_of, manifest, roster, out), roster.home

    def _trust(self, config: Config) -> Trust:
        return decide_trust(self._cwd, self.options.approve, config.settings.default_project_trust)

    async def _agreed(self, manifest: Manifest, interview: Interview | None) -> bool:
        trust = WILL_TRUST if self._trust(self.config) == "undecided" else ""
        text = join(trust, manifests.preview(*await self._files(manifest, interview)))
        return await self.supervisor.questions.ask(ROOT, "Create these personas?", text) == "yes"

    async def _create(self, manifest: Manifest, interview: Interview | None) -> str:
        report = manifests.create(*await self._files(manifest, interview))
        # Saved trust would cover every later change, and every folder below: that is for the user to give.
        if for_now := self._trust(self.config) == "undecided":
            self.options.approve = True
        self.supervisor.reload()
        try:
            self.session.persona = Roster(self.config, str(self._cwd)).primary().name
        except Refusal as refusal:
            raise BadSetup(f"{report} But: {refusal.message} /persona doctor says more.") from None
        if interview:
            self._keep(interview, "done")
        self.leave()
        self.ledger.save(self.session)
        self.supervisor.refresh_root()
        active = f"The active persona is {self.session.persona}."
        return "\n".join([report, active, *([TRUSTED_FOR_NOW] if for_now else [])])
