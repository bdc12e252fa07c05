"""The life of the tree: every change of a node's status is made here."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from legion_core.agent.context import Driver
from legion_core.config.load import Config
from legion_core.ledger.ledger import Ledger
from legion_core.ledger.sessions import Folder
from legion_core.protocol.describe import node_report, title_of
from legion_core.protocol.errors import BadSetup, Refusal
from legion_core.protocol.events import Activity
from legion_core.protocol.messages import Attached, Envelope, Message, ToolCall
from legion_core.protocol.options import Options
from legion_core.protocol.records import ROOT, Node, PauseReason, Session, Status
from legion_core.protocol.tools import Access, Reach, ToolResult
from legion_core.supervisor import results
from legion_core.supervisor.admission import Admission, Limits, Ticket
from legion_core.supervisor.compose import compose_root, create_root
from legion_core.supervisor.feature import Draft, Features
from legion_core.supervisor.launch import Launcher, memory_shortage
from legion_core.supervisor.node_context import NodeContext
from legion_core.supervisor.records import Assignment, Kind
from legion_core.supervisor.run import Run, StartDriver
from legion_core.supervisor.supervisor import NO_MODEL, Launch, Outcome, Supervisor
from legion_core.supervisor.tree import ANY

CROWD = 50  # runs
AGENTS_A_TURN = 12
MEMORY_RECHECK_SECONDS = 2  # memory can come free without any event in the tree
FORKING = ("rpc", "pi", "acp")  # the backends that start a process
ORDERS_KEPT = 10
LONGEST_ORDER = 4000  # characters


class Lifecycle(Supervisor):
    """Starts, pauses and ends nodes. Only the engine holds it by this name: features see a Supervisor."""

    def __init__(self, ledger: Ledger, folder: Folder, session: Session, config: Config, options: Options) -> None:
        super().__init__(ledger, folder, session, config, options)
        self.features = Features()
        self.backends: dict[str, StartDriver] = {}  # by spawn mode, or a launch's `driver`
        self.runs: dict[int, Run] = {}
        self.admission = Admission(Limits.of(self.config.settings.subagents))
        self._launcher = Launcher(self, self.features)
        self._closing: dict[int, asyncio.Task[None]] = {}  # runs that have ended, and may still have processes
        self._turns = asyncio.Semaphore(AGENTS_A_TURN)
        self._is_winding_down = False
        if session.is_attended:  # the user saw all that the last engine did
            session.is_attended = False
            session.last_seen = None
            ledger.save(session)
        if ROOT not in self.tree.nodes:
            create_root(self)
        for node in self.tree.nodes.values():
            if node.live:
                self._put_to_sleep(node)

    def reload(self) -> None:
        self._reload_services()
        self.admission.limits = Limits.of(self.config.settings.subagents)
        for feature in self.features:
            feature.reconfigured()
        self.refresh_root()
        self.budget.reconsider()
        self._admit()

    def refresh_root(self) -> None:
        compose_root(self, self.features)

    @property
    def busy(self) -> bool:
        return self.tree.root.status in ("running", "waiting") or len(self.runs) > (ROOT in self.runs)

    def reach_of(self, call: ToolCall) -> Reach:
        tool = self.features.tool(call.name)
        return tool.reach if tool else "changes"

    def has_run(self, node: Node) -> bool:
        return node.key in self.runs

    def messages(self, node: Node) -> list[Message]:
        return self.runs[node.key].context.messages if node.key in self.runs else []

    @contextmanager
    def showing(self, node: Node, doing: str) -> Iterator[None]:
        self._show(node, doing)
        try:
            yield
        finally:
            self._show(node, "")

    def _show(self, node: Node, doing: str) -> None:
        if run := self.runs.get(node.key):
            run.context.show(doing)
        else:
            self.ledger.emit(Activity(node.key, time.time(), doing))

    def report(self, node: Node) -> str:
        run = self.runs.get(node.key)
        stale = self.config.settings.subagents.legion.orphan_stale_ms / 1000
        return node_report(node, time.time(), run.context.doing if run else "", stale)

    async def advised(self, refusal: Refusal) -> Refusal:
        advice = [await feature.advise(refusal) for feature in self.features]
        return Refusal(refusal.code, "\n\n".join(filter(None, [refusal.message, *advice]))) if any(advice) else refusal

    async def take_turns(self) -> None:
        if len(self.runs) > CROWD:
            async with self._turns:
                await asyncio.sleep(0)

    # Starting and waiting

    async def launch(self, parent: Node, launches: list[Launch]) -> list[tuple[Node, list[str]]]:
        built = await self._launcher.build(parent, launches)
        if any(node.spawn_mode in FORKING for _, node, _ in built):
            self._check_memory(parent)
        if not parent.live and parent.key != ROOT and not all(launch.silent for launch in launches):
            raise Refusal("NOT_FOUND", f"{parent.id} has ended.")
        for draft, node, assignment in built:
            self._insert(draft, node, assignment)
        self._admit()
        return [(node, draft.notes) for draft, node, _ in built]

    def _insert(self, draft: Draft, node: Node, assignment: Assignment) -> None:
        self.tree.insert(node, assignment)
        for message in draft.launch.history:
            self.ledger.append(node.key, message)
        if not assignment.driver:
            self.send(node, "user", assignment.task)
        self.tree.log(node, "launch", node.task, node.parent)
        for feature in self.features:
            feature.launched(node, draft)
        self._enqueue(node)

    def check_continue(self, node: Node, by: Node | None = None) -> None:
        self._launcher.check_continue(node, by)

    def check_resume(self) -> None:
        """In a terminal that lacks a key every paused child would fail at once, and take its subtree with it."""
        paused = (node for node in self.tree.nodes.values() if node.status == "paused" and node.key != ROOT)
        for model, node in {node.model: node for node in paused if node.model}.items():
            try:
                self.config.models.find(model)
            except Refusal as refusal:
                cure = f"To go on without it, run `legion stop {node.id}` first."
                raise BadSetup(f"{node.id} cannot go on, so the tree stays paused. {refusal.message} {cure}") from None

    def _enqueue(self, node: Node) -> None:
        """Have a new, continued or paused node run as soon as the gates allow. Call `_admit` after the last one."""
        if self.asleep and not self.tree.assignments[node.key].silent:
            self._put_to_sleep(node)
        elif node.key == ROOT:
            self.tree.set_status(node, "running")
            self._start(node)
        elif node.started is None:
            self.tree.set_status(node, "queued")
            self.admission.enqueue(node.key, self._ticket(node))
        else:
            self.tree.set_status(node, "waiting")
            self.admission.rejoin(node.key, self._ticket(node))

    def _ticket(self, node: Node) -> Ticket:
        parent = self.tree.parent(node)
        assignment = self.tree.assignments[node.key]
        most = self.tree.assignments[parent.key].max_children
        return Ticket(parent.key, assignment.exempt, node.spawn_mode == "inprocess", most)

    def _admit(self) -> None:
        for key in self.admission.admit():
            node = self.tree.nodes[key]
            self.tree.set_status(node, "running" if key in self.runs else "starting")
            if key not in self.runs:
                self._start(node)

    def _start(self, node: Node) -> None:
        node.active = time.time()
        node.started = node.started or node.active
        self.ledger.save(node)
        if node.key not in self.runs:
            context = NodeContext(self, self.features, node, self._end)
            self.runs[node.key] = Run(context, self._start_driver, after=self._closing.get(node.key))
        self.runs[node.key].start()

    async def _start_driver(self, context: NodeContext) -> Driver:
        node = context.node
        while node.spawn_mode in FORKING and self._check_memory(node):
            context.show("waiting for free memory")
            await self._until_memory_may_be_free(node)
        return await self.backends[context.assignment.driver or node.spawn_mode](context)

    def _check_memory(self, node: Node) -> bool:
        """Whether a new process must wait for memory. Raises Refusal if no agent's end could free any."""
        shortage = memory_shortage(self.config)
        if shortage and not self._closing and not self._running_besides(node):
            raise shortage
        return shortage is not None

    async def _until_memory_may_be_free(self, node: Node) -> None:
        running = self._running_besides(node)

        def has_one_stopped() -> bool:
            return any(other.status != "running" for other in running)

        if self._closing:  # an ended agent's memory comes free only once its processes are gone
            await asyncio.wait(self._closing.values(), timeout=MEMORY_RECHECK_SECONDS)
        else:
            await self.tree.until_within(MEMORY_RECHECK_SECONDS, has_one_stopped, ANY)

    def _running_besides(self, node: Node) -> list[Node]:
        others = (self.tree.nodes[key] for key in self.admission.active)
        return [other for other in others if other.status == "running" and other is not node]

    def block(self, node: Node) -> None:
        if node.key in self.runs and node.status in ("running", "waiting"):
            self.runs[node.key].context.woke = True
            self.tree.set_status(node, "waiting")
            self.admission.release(node.key)
            self._admit()

    async def hold(self, node: Node) -> None:
        if self._is_winding_down:
            await asyncio.Future()  # until it is paused
        if node.status != "waiting":
            return
        if node.key == ROOT:
            self.tree.set_status(node, "running")
            return
        self.admission.rejoin(node.key, self._ticket(node))
        self._admit()
        await self.tree.until(lambda: node.status == "running", node.key)

    # Telling

    def tell_root(self, text: str, attached: Attached = (), *, follow_up: bool = False) -> None:
        if not self.tree.root.model:
            raise BadSetup("\n".join(self.config.models.missing_keys()) or NO_MODEL)
        if self.asleep and not self.options.momentary:
            self.resume()
        self.session.title = self.session.title or title_of(self.masked(text))
        self.ledger.save(self.session)
        self.send(self.tree.root, "user", text, "info" if follow_up else "urgent", attached=attached)

    def wake(self, node: Node) -> None:
        if node.key != ROOT:
            self._enqueue(node)
            self._admit()
        elif not node.live:
            _forget_ending(node)
            self._enqueue(node)

    async def run_unasked(self, node: Node, call: ToolCall, access: Access) -> ToolResult:
        run = self.runs.get(node.key)
        context = run.context if run else NodeContext(self, self.features, node, self._end)
        return await context.run_unasked(call, access)

    def replace_verify(self, node: Node, commands: tuple[str, ...]) -> None:
        self.tree.set_verify(node, commands)
        for feature in self.features:
            feature.verify_replaced(node)

    def assign(
        self,
        node: Node,
        text: str,
        sender: Node | None = None,
        kind: Kind = "steer",
        attached: Attached = (),
        envelope: Envelope | None = None,
    ) -> None:
        text = self.masked(text)
        if not node.live:
            self.check_continue(node, sender)
        self.send(node, kind, text, sender=sender, attached=attached, envelope=envelope)
        text = envelope.heading + text if envelope else text
        assignment = self.tree.assignments[node.key]
        if assignment.worktree and kind == "steer":
            assignment.orders = (*assignment.orders, text[:LONGEST_ORDER])[-ORDERS_KEPT:]
            self.ledger.save(assignment)
        if not node.live:
            self._reopen(node, text)

    def _reopen(self, node: Node, text: str) -> None:
        assignment = self.tree.assignments[node.key]
        assignment.turns_before = node.turns
        if node.teammate == "released":
            node.teammate = "member"
            node.task = title_of(text)
            assignment.task = text
        _forget_ending(node)
        self.ledger.save(assignment)
        self.tree.log(node, "continue", title_of(text), node.parent)
        self._enqueue(node)
        for feature in self.features:
            feature.continued(node)
        if node.parent == ROOT and not assignment.silent and self.tree.root.status == "settled" and not self.asleep:
            self.wake(self.tree.root)  # to wait for it
        self._admit()

    def rewind(self, node: Node, length: int) -> int:
        assignment = self.tree.assignments[node.key]
        assignment.go_back(length)
        self.ledger.save(assignment)
        aside = self.ledger.set_aside(node.key, length)
        if run := self.runs.get(node.key):  # the root's, which keeps what it started in the background
            run.context.transcript.unload()
            if node.live:
                run.cancel()
                run.start()
        return aside

    async def files_restored(self) -> list[str]:
        return [line for feature in self.features for line in await feature.files_restored()]

    # Ending

    def retire(self, node: Node, why: str) -> None:
        self._end(node, "retired", Outcome(False, why, ""))

    def _end(self, node: Node, status: Status, outcome: Outcome, *, force: bool = False) -> None:
        """End a run, with all below it, in one transaction. Their processes go in the background."""
        if node.key == ROOT:
            self._end_root(node, status, outcome)
            return
        below = [other for other in self.tree.subtree(node) if other.live and other is not node]
        for other in reversed(below):
            self._end_one(other, "retired", Outcome(False, f"{node.id} {status}", ""), force)
        self._end_one(node, status, outcome, force)
        self._admit()
        if status == "settled":
            self._take_up_late_orders(node)

    def _end_one(self, node: Node, status: Status, outcome: Outcome, force: bool) -> None:
        assignment = self.tree.assignments[node.key]
        parent = self.tree.parent(node)
        self._dismiss(node, force)
        self.tree.set_status(node, status)
        assignment.findings = outcome.addendum if outcome.ok is False else ""
        for feature in self.features:
            outcome = feature.ended(node, outcome)
        node.ok = outcome.ok
        node.reason = outcome.reason[:2000]
        node.ended = time.time()
        assignment.result = "\n".join(filter(None, [outcome.text, outcome.addendum]))
        assignment.cut = status != "settled"
        self.ledger.save(assignment)
        self.tree.log(node, "end", node.reason, parent.key, status)
        if not assignment.silent:
            can_collect = "subagent" in self.tree.assignments[parent.key].tools
            envelope, text = results.notice(node, outcome, can_collect)
            self.send(parent, "result", text, sender=node, envelope=envelope)

    def _take_up_late_orders(self, node: Node) -> None:
        """Its parent or the user may have steered it while its work was being checked."""
        if orders := self.inboxes.orders(node):
            with suppress(Refusal):
                self.check_continue(node)
                self._reopen(node, orders[0].text)

    def _end_root(self, root: Node, status: Status, outcome: Outcome) -> None:
        """The root's run outlives its turn, so what it started in the background goes on."""
        assignment = self.tree.assignments[ROOT]
        root.ok = outcome.ok
        root.reason = outcome.reason
        root.ended = time.time()
        assignment.result = outcome.text
        self.ledger.save(assignment)
        self.tree.set_status(root, status)
        if status == "failed":
            if root.pid:  # its process may be what failed
                self._dismiss(root, force=False)
            if self.tree.live_children[ROOT]:
                self.suspend("failure")

    def _dismiss(self, node: Node, force: bool) -> None:
        self.admission.leave(node.key)
        node.pid = None
        if run := self.runs.pop(node.key, None):
            run.context.dismissed = True
            run.cancel()
            closing = self._closing[node.key] = self.spawn(run.close(force))
            closing.add_done_callback(lambda _: self._closing.get(node.key) is closing and self._closing.pop(node.key))

    async def stop(self, nodes: list[Node], why: str, *, force: bool = False) -> None:
        for node in sorted(nodes, key=lambda node: node.status != "queued"):  # so that no freed slot starts one of them
            if node.live:
                self._end(node, "retired", Outcome(False, why, ""), force=force)
            else:
                for feature in self.features:
                    feature.stopped(node)
        await self.closed([other for node in nodes for other in self.tree.subtree(node)])

    async def closed(self, nodes: list[Node]) -> None:
        if closing := [self._closing[node.key] for node in nodes if node.key in self._closing]:
            await asyncio.wait(closing)

    def interrupt(self, *, even_at_rest: bool = False) -> None:
        if (run := self.runs.get(ROOT)) and self.tree.root.live and (run.in_turn or even_at_rest):
            self.tree.assignments[ROOT].cut = True
            self.ledger.save(self.tree.assignments[ROOT])
            prompts = (letter.key for letter in self.inboxes.letters(self.tree.root) if letter.kind == "user")
            run.context.escaped = next(prompts, None)
            run.cancel()
            run.start()

    def stop_root(self) -> bool:
        """Breaks off its turn, even a paused one. Whether it had one."""
        root = self.tree.root
        if root.status != "paused":
            self.interrupt(even_at_rest=True)  # or the news of its children's ends would set it to work
            return root.live and self.tree.assignments[ROOT].cut
        self.tree.assignments[ROOT].cut = True
        self._end_root(root, "settled", Outcome(None, "", ""))
        self.session.paused = None
        self.ledger.save(self.session)
        return True

    # Pausing

    def pause_all_but_commands(self) -> bool:
        """For a pause that lets shell commands end. Whether any still runs."""
        self.asleep = self._is_winding_down = True
        running = {key for key, run in self.runs.items() if run.context.runs_a_command}
        for node in list(self.tree.nodes.values()):
            if node.live and node.status != "paused" and node.key not in running:
                self._put_to_sleep(node)
        return bool(running)

    def suspend(self, reason: PauseReason) -> None:
        self.asleep = True
        live = [node for node in self.tree.nodes.values() if node.live]
        for node in live:
            self._put_to_sleep(node)
        self._dismiss(self.tree.root, force=False)
        if live and not self.session.paused:
            self.session.paused = reason
            self.ledger.save(self.session)
            self.tree.log(self.tree.root, "pause", reason)

    def _put_to_sleep(self, node: Node) -> None:
        self._dismiss(node, force=False)
        self.tree.set_status(node, "paused")

    def resume(self) -> None:
        self.check_resume()
        self.asleep = False
        if self.session.paused:
            self.session.paused = None
            self.ledger.save(self.session)
            self.tree.log(self.tree.root, "resume", "")
        for node in list(self.tree.nodes.values()):
            if node.status == "paused":
                self._enqueue(node)
        if self.tree.root.status == "failed" or self.inboxes.has_urgent(self.tree.root):
            self.wake(self.tree.root)
        self._admit()

    async def close(self) -> None:
        self.suspend("user")
        for task in self._tasks - set(self._closing.values()):
            task.cancel()
        while self._tasks:
            await asyncio.wait(self._tasks)
            self.suspend("user")  # whatever was launched as they wound up
        for feature in self.features:
            await feature.close()
        await self._close_services()


def _forget_ending(node: Node) -> None:
    node.ok = node.started = node.ended = None
    node.reason = ""
