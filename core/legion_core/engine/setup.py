"""A session's configuration while it runs: trust, reloading, teams, presets and the theme."""

from contextlib import suppress
from pathlib import Path

from legion_core.config import presets
from legion_core.config.paths import user_dir
from legion_core.config.settings import write_setting
from legion_core.config.teams import NORMAL, Preset
from legion_core.config.trust import save_trust
from legion_core.protocol.commands import Reload
from legion_core.protocol.describe import names, plural
from legion_core.protocol.errors import BadSetup, Refusal
from legion_core.protocol.events import Notice
from legion_core.protocol.records import ROOT, Node, Record
from legion_core.protocol.tools import Permit, ToolResult
from legion_core.supervisor.feature import Feature
from legion_core.supervisor.supervisor import Supervisor
from legion_core.system.process import run_program

MOST_WARNINGS = 8  # at a start
_WHY_TRUST = "It can run commands on this machine and change what agents are told. Until you trust it, it is ignored."
_TMUX_MEANINGS = {
    "auto": "inside tmux, O in an agent's transcript moves it to a pane of its own",
    "headless": "no tmux pane is ever opened",
}


class ChosenPreset(Record, tag="preset", kw_only=True):
    """As it was when it was picked: later edits to teams.json change nothing until it is picked again."""

    key: int = 0
    preset: Preset | None


class Setup(Feature):
    """The commands and questions by which the user changes how an open session is configured."""

    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__(supervisor)
        self._notes: list[str] = []
        self.commands = {Reload: lambda _: self._reload("")}
        self.slashes = {"reload": self._reload, "trust": self._trust, "team": self._preset, "theme": self._theme}
        self.slashes |= {"teams-backend": self._tmux_backend, "teams-settings": self._team_settings}

    async def restore(self) -> None:
        if stored := self.ledger.load(ChosenPreset):
            preset = stored[0].preset
        else:
            can_tell = not self.options.momentary  # `legion check` and doctor change no setting
            preset, self._notes = await presets.restore_preset(self.config, clear=can_tell)
        self._use_preset(preset)
        self.reconfigured()

    def reconfigured(self) -> None:
        self.session.team = self.config.team
        self.session.theme = self.config.settings.theme
        if not self.session.cap_chosen:
            self.session.max_cost = self.config.settings.subagents.legion.max_cost_usd
        self.ledger.save(self.session)

    def warnings(self) -> list[str]:
        asking = self.options.interactive and self.config.trust == "undecided"
        # An MCP server's tools are known only once it has started.
        given = self.tree.assignments[ROOT].tools
        unknown = [name for name in self.options.tools or () if name.isalpha() and name not in given]
        notes = [*self._notes, *(f"--tools names {name}, which is no tool." for name in unknown)]
        if self.options.interactive and not self.tree.root.model:
            notes += self.config.models.missing_keys()
        warnings = self.config.warnings[:MOST_WARNINGS]
        if more := self.config.warnings[MOST_WARNINGS:]:
            warnings.append(f"And {len(more)} more, which `legion doctor` lists.")
        return [*warnings, *notes, *([] if asking else self._ignored())]

    def _ignored(self) -> list[str]:
        if not self.config.untrusted or self.options.approve is False:
            return []
        how = "/trust changes that." if self.options.interactive else "--approve trusts it for one run."
        return [f"{self.config.doubt}This project is not trusted, so {self.config.untrusted_names} is ignored. {how}"]

    async def inspect_machine(self) -> None:
        """What the app's header shows of the machine: the user's branch, and whether there is a sandbox."""
        await self._note_branch()
        await self.supervisor.shells.confinement()

    async def after_call(self, node: Node, permit: Permit, result: ToolResult) -> None:
        if permit.call.name == "bash" and permit.access in ("git", "outside"):
            await self._note_branch()

    async def _note_branch(self) -> None:
        env = self.supervisor.shells.env
        with suppress(OSError):
            done = await run_program(["git", "branch", "--show-current"], cwd=self.session.cwd, env=env)
            self.session.branch = done.stdout.decode(errors="replace").strip() or None
            self.ledger.save(self.session)

    async def ask_for_trust(self) -> None:
        if self.config.trust != "undecided" or not self.options.interactive:
            return
        config = self.config
        text = f"{config.doubt}{config.root} has configuration of its own: {config.untrusted_names}. {_WHY_TRUST}"
        choices = ("trust", "don't trust", "not now")
        answer = await self.supervisor.questions.ask(ROOT, "Trust this project?", text, choices, "not now")
        try:
            if answer == "trust":
                await self._trust("")
            elif answer == "don't trust":
                save_trust(self.config.root, False)
        except Refusal as refusal:
            self.ledger.emit(Notice(refusal.message, "error"))

    async def _trust(self, rest: str) -> str:
        if rest:  # `/trust no` must not grant it
            how = f"To withdraw trust, set the folder to false in {user_dir() / 'trust.json'}."
            raise Refusal("INVALID_PARAMS", f"/trust takes no argument, and trusts this project. {how}")
        save_trust(self.config.root, True, Path(self.session.cwd))
        self.options.approve = None
        return f"{self.config.root} is trusted. {await self._reload('')}"

    async def _reload(self, rest: str) -> str:
        self.supervisor.reload()
        config = self.config
        found = {"role": len(config.roles.offered()), "skill": len(config.skills), "model": len(config.models.usable())}
        counts = ", ".join(plural(number, noun) for noun, number in found.items())
        return "\n".join([f"Reloaded: {counts}.", *config.warnings, *self._ignored()])

    async def _theme(self, name: str) -> str:
        if name:
            write_setting(user_dir() / "settings.json", ("theme",), name)
            self.session.theme = name
            self.ledger.save(self.session)
        return "" if name and self.options.interactive else f"The theme is {self.session.theme or 'the default'}."

    async def _tmux_backend(self, rest: str) -> str:
        """Whether an agent's transcript may be moved to a tmux pane. The app is what opens one."""
        if wanted := rest.lower():
            if wanted not in _TMUX_MEANINGS:
                raise BadSetup("Use /teams-backend auto, or /teams-backend headless.")
            write_setting(user_dir() / "teams.json", ("backend",), wanted)
            self.supervisor.reload()
        said = f"The backend is {self.config.teams.backend}: {_TMUX_MEANINGS[self.config.teams.backend]}."
        if wanted and wanted != self.config.teams.backend:
            return f"Saved as your default, but {self.config.project_dir}/teams.json overrides it here. {said}"
        return said

    async def _team_settings(self, rest: str) -> str:
        raise BadSetup(f"Use /teams-settings alone, in the app; or edit {user_dir() / 'teams.json'}.")

    async def _preset(self, name: str) -> str:
        warnings = presets.reread_presets(self.config)
        if not name:
            said = [] if self.options.interactive else self.config.warnings  # `-p` has just printed these
            lines = [self._describe(), *self._validity(), f"Presets: {names([NORMAL, *self.config.teams.presets])}."]
            return "\n".join([*lines, *(warning for warning in warnings if warning not in said)])
        try:
            preset = presets.find_preset(self.config, name)
            notes = []
        except Refusal as refusal:  # it may be one that was skipped
            raise Refusal(refusal.code, "\n".join([refusal.message, *warnings])) from None
        if preset:
            notes = await presets.check_preset(self.config, preset)
            presets.save_default_preset(preset.name)
        else:
            presets.clear_default_preset()
        self._use_preset(preset)
        return "\n".join([self._describe(), *notes])

    def _validity(self) -> list[str]:
        """What has become of the session's preset since it was picked."""
        if (preset := self.supervisor.preset) is None:
            return []
        try:
            notes = presets.validate_preset(self.config, preset)
        except Refusal as refusal:
            notes = [refusal.message]
        is_edited = self.config.teams.presets.get(preset.name) != preset
        return [*notes, "teams.json has changed: pick it again."] if is_edited else notes

    async def hear(self, text: str) -> str:
        """A preset's alias, alone or at the start of a message, picks it."""
        matched = self.config.teams.match_alias(text)
        plain_word = matched and matched[0] == NORMAL and text.lower().startswith(NORMAL) and not self.supervisor.preset
        if not matched or plain_word:
            return text
        self.ledger.emit(Notice(await self._preset(matched[0])))
        return matched[1]

    def _use_preset(self, preset: Preset | None) -> None:
        self.supervisor.preset = preset
        self.session.preset = preset.name if preset else None
        self.ledger.save(ChosenPreset(preset=preset))
        self.ledger.save(self.session)

    def _describe(self) -> str:
        if (preset := self.supervisor.preset) is None:
            return "No preset: each child gets the model that its role is configured with."
        targets = ((role or "all others", *preset.target(role)) for role in (*preset.agents, ""))
        lines = [f"  {role}: {model}" + (f":{level}" if level else "") for role, model, level in targets]
        if guests := [role.name for role in self.supervisor.config.roles.offered() if role.command]:
            lines.append(f"Other agents keep their own models: {', '.join(guests)}.")
        return "\n".join([f"The preset is {preset.name}:", *lines])
