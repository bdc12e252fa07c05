"""The user's conversation with the root: what a typed line means, and which model answers it."""

import asyncio
import re
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import get_args

from msgspec.structs import replace

from legion_core.agent.prompt import join, template
from legion_core.config.guests import ACP
from legion_core.config.model import Model
from legion_core.config.skills import expand_skill
from legion_core.config.templates import expand_template
from legion_core.engine.background import BackgroundCommands
from legion_core.llm.families import reasons
from legion_core.protocol import commands
from legion_core.protocol.describe import names, title_of
from legion_core.protocol.errors import BadSetup, Refusal
from legion_core.protocol.messages import Attached, Level, Text
from legion_core.protocol.records import ROOT, Node
from legion_core.protocol.slash import SLASHES, Slash, split_slash
from legion_core.supervisor.feature import Feature
from legion_core.supervisor.launch import LONGEST_TASK, default_mode
from legion_core.supervisor.lifecycle import Lifecycle
from legion_core.supervisor.teammates import steer_for_user
from legion_core.system.process import run_shell

SHELL_SECONDS = 600
ELSEWHERE = {  # what people type who come from other programs
    "session": "/legion status shows this one, and /resume the others.",
    "exit": "/quit leaves.",
    "clear": "/new starts a new session.",
}


class Conversation(Feature):
    """Takes what the user types to a command, a shell, a child or the root."""

    supervisor: Lifecycle

    def __init__(self, supervisor: Lifecycle) -> None:
        super().__init__(supervisor)
        self.open = asyncio.Event()  # once trust is settled, since that decides the root's prompt
        self.background = BackgroundCommands(supervisor)
        self._attaching = asyncio.Lock()
        self._shells: set[asyncio.Task[commands.ShellResult]] = set()
        self.commands = {
            commands.Prompt: self._prompt,
            commands.Interrupt: self._interrupt,
            commands.RunShell: self._run_for_user,
            commands.SetModel: self._set_model,
            commands.Compact: self._compact,
            commands.ListChoices: self._choices,
            commands.ListSlashes: self._slashes,
        }
        self.slashes = {
            "model": lambda rest: self._set_model(commands.SetModel(rest or None)),
            "thinking": self._thinking,
            "compact": lambda rest: self._compact(commands.Compact(rest)),
            "context": self._context,
            "init": self._init,
            "help": self._help,
        }

    async def restore(self) -> None:
        options = self.options
        models = self.config.models
        named_in_full = "/" in (options.model or "")
        if not named_in_full and (options.model or options.provider or not models.usable()):
            await self.supervisor.gateway.discover(models, options.provider)
        try:
            if options.model:
                self._use(*models.resolve(options.model, options.provider))
            elif options.provider:
                self._use(self._first_of(options.provider), None)
        except Refusal as refusal:
            raise BadSetup(refusal.message) from None
        self.reconfigured()
        self.tree.root.thinking = options.thinking or self.tree.root.thinking

    def _first_of(self, provider: str) -> Model:
        usable = self.config.models.usable()
        if model := next((model for model in usable if model.provider == provider.lower()), None):
            return model
        raise BadSetup(f"No model of {provider} is usable. Usable providers: {names({m.provider for m in usable})}.")

    def reconfigured(self) -> None:
        if not self.tree.root.model and (default := self.config.models.default()):
            self._use(*default)

    def _use(self, model: Model, level: Level | None) -> None:
        root = self.tree.root
        mode = default_mode(model.api)
        if mode != root.spawn_mode and root.turns:
            raise Refusal("INVALID_PARAMS", f"{model.name} runs on the {mode} backend. Start a /new session for it.")
        usual: Level | None = "medium" if reasons(model) else None
        default_level = self.config.settings.default_thinking_level or usual
        root.model = model.name
        root.thinking = None if mode == "acp" else level or root.thinking or default_level
        root.spawn_mode = mode
        root.context_window = model.context_window or 0
        self.ledger.save(root)
        self.tree.ring(ROOT)  # it may be waiting to retry the old one

    async def _prompt(self, prompt: commands.Prompt) -> str:
        await self.open.wait()
        text = prompt.text.strip()

        def whole(start: str) -> str:
            return "\n\n".join(filter(None, [start, prompt.piped]))

        if len(text) + len(prompt.piped) > LONGEST_TASK:
            raise Refusal("TOO_LARGE", f"A message is at most {LONGEST_TASK:,} characters. Save it, and name the file.")
        if slash := split_slash(text):
            for feature in self.supervisor.features:
                if slash[0] in feature.slashes:
                    return await feature.slash(*slash, prompt.piped)
            expanded = expand_template(self.config.templates, text) or expand_skill(self.config.skills, text)
            text = expanded or _unknown(slash[0])
        elif text.startswith("!") and not text.startswith("!["):  # that is a Markdown image, at the top of a paste
            return await self._shell(text)
        elif addressed := self._addressed(text):
            node, words = addressed
            return steer_for_user(self.supervisor, node, whole(words), await self._attached(prompt, is_addressed=True))
        attached = await self._attached(prompt)
        for feature in self.supervisor.features:
            text = await feature.hear(text)
        if whole(text) or attached:
            self.supervisor.tell_root(whole(text), attached, follow_up=prompt.follow_up)
        return ""

    async def _attached(self, prompt: commands.Prompt, *, is_addressed: bool = False) -> Attached:
        """Only the user's own words can name a file: never piped text, a skill or a template."""
        typed = prompt.text if prompt.typed is None else prompt.typed
        if is_addressed:
            typed = typed.lstrip().removeprefix("@")
        async with self._attaching:  # so that no later message overtakes one whose files are being read
            if "@" not in typed:
                return prompt.images
            from legion_core.engine.attachments import attach, check_rules

            await self.supervisor.shells.learn_secrets()
            secrets = set(self.config.secret_values)
            check = partial(check_rules, self.supervisor)
            return (*prompt.images, *await asyncio.to_thread(attach, typed, self.session.cwd, secrets, check))

    async def slash(self, name: str, rest: str, piped: str) -> str:
        if name == "compact":
            return await self._compact(commands.Compact(f"{rest}\n\n{piped}".strip()))
        return await super().slash(name, rest, piped)

    def _addressed(self, text: str) -> tuple[Node, str] | None:
        """`@name text`. Anything else that begins with @ is a file's name, and goes to the root."""
        if not text.startswith("@") or not (match := re.fullmatch(r"@([\w.-]+)\s+(.+)", text, re.DOTALL)):
            return None
        try:
            node = self.tree.find(match[1])
        except Refusal as refusal:
            if refusal.code != "NOT_FOUND":
                raise
            return None
        return None if node.key == ROOT else (node, match[2])

    async def _shell(self, line: str) -> str:
        order = commands.RunShell(line.lstrip("!").strip(), unseen=line.startswith("!!"))
        printed: deque[str] = deque([""], maxlen=1)
        task = self.supervisor.spawn(self._run_for_user(order, printed.append))
        self._shells.add(task)
        await asyncio.wait([task])
        self._shells.discard(task)
        if not task.cancelled():
            return _with_code(task.result()).strip() or "(no output)"
        output = f"{printed[0].rstrip()}\nInterrupted.".strip()
        self._tell_of(order, output)
        return output

    async def _run_for_user(
        self, order: commands.RunShell, on_output: Callable[[str], None] | None = None
    ) -> commands.ShellResult:
        self.supervisor.owner.start_warden()
        await self.supervisor.shells.learn_secrets()
        shell = self.supervisor.shells.shell("user", self.session.cwd)
        finished = await run_shell(order.command, shell, SHELL_SECONDS, on_output)
        if finished.background:
            self.background.track(self.tree.root, order.command, finished.background, unseen=order.unseen)
        is_truncated = str(self.supervisor.folder.spill) in finished.output
        done = commands.ShellResult(finished.output, finished.code, is_truncated)
        self._tell_of(order, _with_code(done))
        return done

    def _tell_of(self, order: commands.RunShell, output: str) -> None:
        if not order.unseen:
            self.supervisor.send(self.tree.root, "shell", f"The user ran `{order.command}`:\n{output}", "quiet")

    async def _interrupt(self, command: commands.Interrupt) -> None:
        for task in self._shells:
            task.cancel()
        self.supervisor.interrupt()

    async def _set_model(self, command: commands.SetModel) -> str:
        root = self.tree.root
        if command.model:
            self._use(*self.config.models.resolve(command.model))
        root.thinking = command.thinking or root.thinking
        self.ledger.save(root)
        if command.save:
            from legion_core.config.setup import save_default_model

            save_default_model(root.model, root.thinking)
        return f"The model is {root.model or 'not set'}" + (f", thinking {root.thinking}." if root.thinking else ".")

    async def _thinking(self, level: str) -> str:
        for known in (None, *get_args(Level)):
            if level.lower() == (known or ""):
                return await self._set_model(commands.SetModel(thinking=known))
        raise Refusal("INVALID_PARAMS", f"The levels are: {', '.join(get_args(Level))}.")

    async def _compact(self, command: commands.Compact) -> str:
        root = self.tree.root
        if root.spawn_mode == "acp":
            return f"{root.model} keeps its own context, and summarises it when it must."
        if root.turns < 2:
            return "There is nothing to summarise yet."
        if self.supervisor.asleep:
            raise Refusal("INVALID_PARAMS", "The tree is paused. /resume it first.")
        later = root.live and self.supervisor.runs[ROOT].in_turn
        self.supervisor.wake(root)
        self.supervisor.runs[ROOT].context.compaction_wanted = command.instructions
        self.tree.ring(ROOT)
        return "The summary follows the root's present step, which Esc would end." if later else ""

    async def _context(self, rest: str) -> str:
        from legion_core.engine.context_report import context_report

        return await context_report(self.supervisor)

    async def _init(self, rest: str) -> str:
        how = Text(template("init"), attachment="instructions")
        self.supervisor.tell_root(join("Draft AGENTS.md.", rest), (how,))
        return ""

    async def _choices(self, command: commands.ListChoices) -> list[commands.Choice]:
        if command.of == "roles":
            return [commands.Choice(role.name, role.description) for role in self.config.roles.offered()]
        await self.supervisor.gateway.discover(self.config.models, self.tree.root.model.partition("/")[0])
        models = [*(model for model, _ in self.config.models.enabled()), *self.config.models.usable()]
        choices = list({model.name: commands.Choice(model.name, _about(model)) for model in models}.values())
        if self.tree.root.spawn_mode == ACP or not choices:
            installed = (guest for guest in self.config.models.guests.values() if guest.is_installed)
            choices += [commands.Choice(f"{ACP}/{guest.name}", guest.title) for guest in installed]
        return choices

    async def _slashes(self, command: commands.ListSlashes | None = None) -> list[Slash]:
        features = self.supervisor.features
        handled = {name for feature in features for name in feature.slashes}
        own = [*SLASHES, *(slash for feature in features for slash in feature.more_slashes())]
        slashes = [replace(slash, source="engine") if slash.name in handled else slash for slash in own]
        for skill in self.config.skills:
            about = title_of(skill.description)
            slashes.append(Slash(f"skill:{skill.name}", "[REQUEST]", about, source="skill", path=skill.path))
        for one in self.config.templates:
            slashes.append(Slash(one.name, one.argument_hint, one.description, source="prompt", path=one.path))
        return slashes

    async def _help(self, rest: str) -> str:
        return "\n".join(f"{f'/{slash.name} {slash.usage}':<33}  {slash.help}" for slash in await self._slashes())


def _with_code(done: commands.ShellResult) -> str:
    return done.output.rstrip() + (f"\n(exit code {done.code})" if done.code else "")


def _unknown(name: str) -> str:
    if name in ("login", "logout"):
        raise BadSetup(f"Outside the app, run `legion {name}`.")
    if any(slash.name == name for slash in SLASHES):
        raise BadSetup(f"/{name} works only in the app.")
    if name in ELSEWHERE:
        raise BadSetup(f"There is no command /{name}. {ELSEWHERE[name]}")
    from difflib import get_close_matches

    close = get_close_matches(name, [slash.name for slash in SLASHES], n=1, cutoff=0.7)
    raise BadSetup(f"There is no command /{name}. " + (f"Did you mean /{close[0]}?" if close else "/help lists them."))


def _about(model: Model) -> str:
    window = f"{model.context_window // 1000}k context" if model.context_window else ""
    price = f"${model.price.input:g} in, ${model.price.output:g} out" if model.price else ""
    return " · ".join(filter(None, [window, price]))
