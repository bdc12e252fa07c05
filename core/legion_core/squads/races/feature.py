"""Races, as the supervisor sees them. The rest loads with the first one."""

from string import ascii_lowercase

from legion_core.agent.context import Driver
from legion_core.config.guests import guest_of
from legion_core.config.role import Role
from legion_core.protocol.commands import PickAttempt
from legion_core.protocol.errors import Refusal
from legion_core.protocol.events import Notice
from legion_core.protocol.messages import FROM_LEGION
from legion_core.protocol.races import MOST_ATTEMPTS, Attempt, Race
from legion_core.protocol.records import ROOT, Node
from legion_core.squads.feature import Squads
from legion_core.supervisor.feature import Draft, Feature
from legion_core.supervisor.node_context import NodeContext
from legion_core.supervisor.supervisor import Launch, Outcome

ROLE = Role(name="race", tools=(), nests=True, max_depth=1000)
USAGE = "Say what to do: /race [N | a,b,c] TASK, where a, b and c are roles or models."


class Races(Feature):
    """Turns a launch with `attempts` into a node with no model, whose children are the attempts."""

    def __init__(self, squads: Squads) -> None:
        super().__init__(squads.supervisor)
        self._squads = squads
        self.commands = {PickAttempt: self._pick}
        self.slashes = {"race": self._slash_race}

    async def drive(self, context: NodeContext) -> Driver:
        from legion_core.squads.races.driver import RaceDriver

        return RaceDriver(context, self._squads.pipeline)

    # Hooks

    async def check_launch(self, draft: Draft) -> None:
        launch = draft.launch
        if launch.attempts in (0, 1, ()):
            return
        count = launch.attempts if isinstance(launch.attempts, int) else len(launch.attempts)
        if not 2 <= count <= MOST_ATTEMPTS:
            raise Refusal("INVALID_PARAMS", f"A race has 2 to {MOST_ATTEMPTS} attempts, not {count}.")
        if draft.read_only or launch.worktree is False:
            raise Refusal("INVALID_PARAMS", "A race is between writers, each in a worktree. Leave `attempts` out.")
        entrants = [""] * count if isinstance(launch.attempts, int) else launch.attempts
        attempts = [self._attempt(name, one, launch) for name, one in zip(ascii_lowercase, entrants, strict=False)]
        draft.extra["race"] = Race(launch.task, attempts)
        launch.role = ROLE
        launch.driver = "race"
        launch.worktree = draft.worktree = True
        draft.spawn_mode = None
        draft.cap += 1  # its attempts count as its parent's own children would

    def _attempt(self, name: str, entrant: str, launch: Launch) -> Attempt:
        config = self.supervisor.config
        is_role = any(role.name == entrant for role in config.roles.offered())
        role = config.roles.get(entrant) if is_role else launch.role
        model = entrant if entrant and not is_role else launch.model
        if role.read_only or role.spawn_mode == "inprocess":
            raise Refusal("INVALID_PARAMS", f"{role.name} cannot write in a worktree, so it cannot race.")
        if role.command:
            config.models.guest(guest_of(role).name)  # it may not be installed
        elif model:
            try:
                config.models.resolve(model)
            except Refusal as refusal:
                raise Refusal(refusal.code, f"{model!r} is no role. {refusal.message}") from None
        return Attempt(name, role.name, model)

    def _race_of(self, node: Node) -> Race | None:
        is_race = self.tree.assignments[node.key].driver == "race"
        return self._squads.pipeline.jobs.all[node.key].race if is_race else None

    def check_continue(self, node: Node, by: Node | None) -> None:
        parent = self.tree.parent(node)
        if (race := self._race_of(parent)) and race.is_choosing:
            raise Refusal("FORBIDDEN", f"The race is being judged. Tell {parent.id}, which tells the winner.")

    def verify_replaced(self, node: Node) -> None:
        if self._race_of(node):
            for attempt in self.tree.children[node.key].values():
                self.supervisor.replace_verify(attempt, self.tree.assignments[node.key].verify)

    def ended(self, node: Node, outcome: Outcome) -> Outcome:
        if self._race_of(node) and self.tree.assignments[node.key].silent:
            said = f"{node.id} has ended. {outcome.addendum or outcome.reason}"
            self.ledger.emit(Notice(said, "info" if outcome.ok else "warning"))
            self.supervisor.send(self.tree.root, "mail", f"The user's race {said}", "quiet", envelope=FROM_LEGION)
        return outcome

    def failures(self) -> list[str]:
        failed = (node for node in self.tree.children[ROOT].values() if node.has_failed and self._race_of(node))
        unwithdrawn = (node for node in failed if not self._squads.pipeline.jobs.all[node.key].withdrawn)
        return [f"{node.id} failed: {node.reason}" for node in unwithdrawn]

    # Commands

    async def _pick(self, command: PickAttempt) -> str:
        from legion_core.squads.races.adopting import pick

        return await pick(self._squads.pipeline, command.name, command.attempt)

    async def slash(self, name: str, rest: str, piped: str) -> str:
        return await self._slash_race(rest, piped)

    async def _slash_race(self, rest: str, piped: str = "") -> str:
        attempts, task = _split(rest)
        task = f"{task}\n\n{piped}".strip()
        if not task or attempts in (0, 1):
            raise Refusal("INVALID_PARAMS", USAGE)
        self.supervisor.go_on()
        role = self.supervisor.config.roles.get("worker", any_roster=True)
        taken = self.tree.children[ROOT]
        name = next(name for number in range(len(taken) + 1) if (name := f"race-{number}") not in taken)
        launch = Launch(role=role, task=task, name=name, teammate=False, silent=True, attempts=attempts)
        ((node, notes),) = await self.supervisor.launch(self.tree.root, [launch])
        return "\n".join([f"Launched {node.id}, whose best attempt becomes its merge request.", *notes])


def _split(line: str) -> tuple[int | tuple[str, ...], str]:
    """A comma at a word's end is the task's, as in `First, fix the totals`."""
    first, _, rest = line.partition(" ")
    if first.isdecimal():
        return int(first), rest
    if "," in first and all(entrants := tuple(first.split(","))):
        return entrants, rest
    return 3, line
