"""The user's control of the tree: status, steer, stop, resume, the cap and the answers to questions."""

import re

from legion_core.protocol.commands import Answer, Dismiss, Resume, SetCap, Steer, Stop
from legion_core.protocol.describe import names, tree_report
from legion_core.protocol.errors import BadSetup, Refusal
from legion_core.protocol.records import ROOT, Node, NodeName
from legion_core.supervisor import teammates
from legion_core.supervisor.feature import Feature
from legion_core.supervisor.lifecycle import Lifecycle


def _cap_in(text: str) -> float:
    """Dollars as people type them. `1,5` is refused, since it could be 1.5 or 15."""
    if text.lower() in ("none", "off"):
        return 0
    if match := re.fullmatch(r"\$? ?((\d{1,3}(,\d{3}){1,2}|\d{1,9})(\.\d{0,4})?|\.\d{1,4})", text):
        return float(match[1].replace(",", ""))
    raise BadSetup(f"The cap is a number of dollars, such as 20 or 7.50, or `off`; not {text[:40]!r}.")


async def diagnose(supervisor: Lifecycle, section: str | None = None) -> str:
    from legion_core.engine.doctor.report import report_for_session

    return await report_for_session(supervisor, section)


class Controls(Feature):
    """The commands by which the user looks at the tree and controls it."""

    supervisor: Lifecycle

    def __init__(self, supervisor: Lifecycle) -> None:
        super().__init__(supervisor)
        self.commands = {
            Steer: self._steer,
            Stop: self._stop,
            Dismiss: self._dismiss,
            Resume: self._resume,
            Answer: self._answer,
            SetCap: self._set_cap,
        }
        self.slashes = {"legion": self._legion, "budget": self._budget, "agents": self._agents, "resume": self._go_on}

    async def advise(self, refusal: Refusal) -> str:
        if refusal.code not in ("MODEL_NOT_FOUND", "INSUFFICIENT_MEMORY", "START_FAILED"):
            return ""
        from legion_core.engine.doctor.report import advice_for

        return await advice_for(self.supervisor, refusal.code)

    def _child(self, name: NodeName) -> Node:
        node = self.tree.find(name)
        if node.key == ROOT:
            cure = "Esc interrupts it, and `legion pause` pauses everything."
            raise Refusal("INVALID_PARAMS", f"That is the root. {cure}")
        return node

    async def _steer(self, command: Steer) -> str:
        node = self.tree.find(command.name)
        if node.key != ROOT:
            return teammates.steer_for_user(self.supervisor, node, command.text)
        self.supervisor.tell_root(command.text)
        return ""

    async def _stop(self, command: Stop) -> str:
        name = None if command.name == "all" else command.name
        nodes = list(self.tree.children[ROOT].values()) if name is None else [self._child(name)]
        live = [node.id for node in nodes if node.live]
        if name is None and self.supervisor.stop_root():
            live.insert(0, "the root")
        await self.supervisor.stop(nodes, "stopped by the user", force=command.force)
        if name is None and self.tree.root.status == "paused":  # again, by the news of their ends
            self.supervisor.stop_root()
        if live:
            return f"Stopped {names(live)}."
        return "Nothing is running." if name is None else f"{nodes[0].id} had ended ({nodes[0].status})."

    async def _dismiss(self, command: Dismiss) -> str:
        node = self._child(command.name)
        if command.how == "release":
            return teammates.release(self.supervisor, node)
        return await teammates.shutdown(self.supervisor, node, "shut down by the user")

    async def _resume(self, command: Resume) -> None:
        self.supervisor.resume()

    async def _go_on(self, rest: str) -> str:
        if rest:
            raise BadSetup("Another session is opened from the app, or with `legion -r ID`.")
        self.supervisor.resume()
        return ""

    async def _answer(self, command: Answer) -> None:
        self.supervisor.questions.answer(command.question, command.text)

    async def _set_cap(self, command: SetCap) -> str:
        return self.supervisor.budget.set_cap(command.dollars)

    async def _budget(self, rest: str) -> str:
        return self.supervisor.budget.set_cap(_cap_in(rest)) if rest else self.supervisor.budget.report()

    async def _legion(self, rest: str) -> str:
        words = rest.split()
        match [word for word in words if word != "--force"]:
            case [] | ["status"] | ["--tree"]:
                return tree_report(self.tree.nodes.values())
            case ["stop", *name] if len(name) < 2:
                return await self._stop(Stop(next(iter(name), None), "--force" in words))
            case ["doctor", *section] if len(section) < 2:
                return await diagnose(self.supervisor, *section)
            case ["team", *name]:
                return self._roster(" ".join(name))
            case ["status", one] | [one]:
                return self.supervisor.report(self.tree.find(one))
        usage = "[NAME | --tree | status [NAME] | stop [NAME|all] [--force] | doctor | team [NAME]]"
        raise BadSetup(f"Use /legion {usage}.")

    def _roster(self, name: str) -> str:
        teams = self.config.settings.subagents.teams
        if name:
            if name.lower() not in map(str.lower, teams):
                raise Refusal("NOT_FOUND", f"No roster team is named {name}. The teams are: {names(teams)}.")
            self.options.team = name
            self.supervisor.reload()
        roles = names(role.name for role in self.config.roles.offered())
        listed = [f"  {name}: {team.description}" for name, team in teams.items()]
        return "\n".join([f"The roster team is {self.config.team or 'not set'}. Roles on offer: {roles}.", *listed])

    async def _agents(self, rest: str) -> str:
        match rest.split():
            case []:
                return tree_report(self.tree.nodes.values())
            case ["teammate-status", name]:
                return self.supervisor.report(self._child(name))
            case ["release", name]:
                return await self._dismiss(Dismiss(name, "release"))
            case ["shutdown", name]:
                return await self._dismiss(Dismiss(name, "shutdown"))
        raise BadSetup("Use /agents [teammate-status | release | shutdown NAME].")
