"""What the tree has spent, and the cap that pauses it."""

import asyncio
from collections import defaultdict
from collections.abc import Callable

from legion_core.config.settings import DEFAULT_CAP
from legion_core.llm.prices import ASSUMED
from legion_core.protocol.describe import dollars, in_tree_order
from legion_core.protocol.errors import Refusal
from legion_core.protocol.messages import Usage
from legion_core.protocol.records import ROOT, Node, PauseReason
from legion_core.supervisor.services import Services
from legion_core.supervisor.tree import ANY

WARN_AT = 0.8
WIND_DOWN_SECONDS = 20
ON_CREDIT = 0.1  # the share of the cap that private servers may have cost, if they are proxies, before they are asked


class Budget:
    """Adds up the tree's spending, holds model calls at the cap, and asks the user whether to raise it."""

    def __init__(self, services: Services, suspend: Callable[[PauseReason], None], resume: Callable[[], None]) -> None:
        self._services = services
        self._session = services.session
        self._tree = services.tree
        self._suspend = suspend
        self._resume = resume
        self.cost = sum(node.cost or 0 for node in self._tree.nodes.values())
        self.unpriced = sum(node.unpriced for node in self._tree.nodes.values())
        self._on_credit = sum(map(_if_paid, self._tree.nodes.values()))
        self._instant = services.gateway.prices.hosting.instant
        self._instant.update(model for model, is_instant in self._session.free_models.items() if is_instant)
        self._more_unpriced = 0  # granted by the user, for this run
        self._held: set[int] = set()
        self._stopping: asyncio.Task[None] | None = None
        services.gateway.reservations.room = self._room
        services.gateway.warn = services.warn

    def _room(self) -> float:
        """Dollars below the cap."""
        if self.reached:
            return 0
        return self._session.max_cost - self.cost if self._session.max_cost else float("inf")

    @property
    def _is_chosen(self) -> bool:
        cap = self._session.max_cost
        return bool(cap) and (self._session.cap_chosen or cap != DEFAULT_CAP)

    @property
    def _max_unpriced(self) -> int:
        limit = self._services.config.settings.subagents.legion.max_unpriced_tokens
        return limit and limit + self._more_unpriced

    def _shares(self) -> tuple[float, float]:
        """Of the cost cap, and of the cap on tokens that have no price. Rounded, since sums of cents drift."""
        cap = self._session.max_cost
        tokens = self._max_unpriced
        return round(self.cost / cap, 9) if cap else 0, self.unpriced / tokens if tokens else 0

    @property
    def reached(self) -> bool:
        return max(self._shares()) >= 1

    def summary(self) -> str:
        cost, tokens = self._shares()
        if tokens > cost:
            share = f"{self.unpriced:,} of {self._max_unpriced:,}"
            return f"{share} tokens with no known price (maxUnpricedTokens) are used"
        return f"{dollars(self.cost)} of the {dollars(self._session.max_cost)} cap is spent"

    def way_on(self, command: str) -> str:
        """How to get past the limit that was reached, where `command` resumes the session."""
        cost, tokens = self._shares()
        command += f" --max-cost {self.cost + self._session.max_cost:.2f}" if cost >= 1 else ""
        return f"raise subagents.legion.maxUnpricedTokens in settings.json, then {command}" if tokens >= 1 else command

    def charge(self, node: Node, usage: Usage) -> None:
        before = max(self._shares())
        self._on_credit -= _if_paid(node)
        node.tokens += usage.total_tokens
        node.output += usage.output
        # A node with no model must not make an unknown total read as $0.
        if usage.priced and (usage.total_tokens or usage.cost.total):
            node.cost = (node.cost or 0) + usage.cost.total
            self.cost += usage.cost.total
        else:
            if usage.total_tokens and not self.unpriced and self._is_chosen and node.spawn_mode == "acp":
                self._services.warn(f"{node.id} reports no cost, so only maxUnpricedTokens binds it.")
            node.unpriced += usage.total_tokens
            self.unpriced += usage.total_tokens
            self._note_free(node.model)
        self._on_credit += _if_paid(node)
        self._services.ledger.save(node)
        if before < WARN_AT <= max(self._shares()):
            self._services.warn(f"{self.summary()}. The tree pauses at the cap.")
        if self.reached:
            self._tree.ring_all()

    def _note_free(self, model: str) -> None:
        """A later run must judge its server as this one would."""
        is_instant = model in self._instant
        if self._session.free_models.get(model) != is_instant:
            self._session.free_models[model] = is_instant
            self._services.ledger.save(self._session)

    async def permit(self, node: Node) -> None:
        """Before every model call. At the cap this returns only if the cap is raised before the tree has paused."""
        if 0 < ON_CREDIT * self._session.max_cost <= self._on_credit and node.model and node.spawn_mode != "acp":
            await self._settle(node.model)
        if not self.reached:
            return
        if self._services.asleep:
            raise Refusal("BUDGET_EXCEEDED", f"{self.summary()}. Raise it with /budget, or `legion -c --max-cost USD`.")
        if not self._held:
            self._stop_asking()
            self._stopping = self._services.spawn(self._pause_and_ask())
        self._held.add(node.key)
        self._tree.ring(node.key)
        try:
            await self._tree.until(lambda: not self.reached, ROOT)
        finally:
            self._held.discard(node.key)

    async def _settle(self, model: str) -> None:
        """Unless its server is the user's own, all that it has given as free counts too."""
        is_paid = await self._services.gateway.identify_server(self._services.config.models.find(model))
        if not (is_paid and model in self._session.free_models):
            return
        del self._session.free_models[model]
        self._services.ledger.save(self._session)
        for node in self._tree.nodes.values():
            if node.model == model and (owed := _if_paid(node)):
                node.cost = (node.cost or 0) + owed
                self.cost += owed
                self.unpriced -= node.unpriced
                node.unpriced = 0
                self._services.ledger.save(node)
        self._services.gateway.prices.warn_unlisted(model)

    async def _pause_and_ask(self) -> None:
        """Replies in flight are paid for already, and commands cannot be resumed, so both get a moment to finish."""
        services = self._services

        def all_held() -> bool:
            return all(node.key in self._held or node.status != "running" for node in self._tree.nodes.values())

        await self._tree.until_within(WIND_DOWN_SECONDS, all_held, ANY)
        self._suspend("cost")
        if not services.options.interactive:
            return
        cost, tokens = self._shares()
        higher = round(self.cost + self._session.max_cost, 2)
        offer = f"raise it to {dollars(higher)}" if cost >= 1 else "allow as many again"
        text = "The tree is paused, and nothing is lost. /budget USD sets any other cap."
        answer = await services.questions.ask(ROOT, f"{self.summary()}.", text, (offer, "stay paused"), "stay paused")
        if answer == offer:
            self._stopping = None
            self._more_unpriced += self.unpriced if tokens >= 1 else 0
            if cost >= 1:
                self.set_cap(higher)
            else:
                self.reconsider()

    def set_cap(self, cap: float) -> str:
        if not 0 <= cap < float("inf"):
            raise Refusal("INVALID_PARAMS", "The cap is a number of dollars, or 0 for none.")
        self._session.max_cost = cap
        self._session.cap_chosen = True
        self._services.ledger.save(self._session)
        self.reconsider()
        return f"The cap is {dollars(cap)}: {self.summary()}." if cap else "There is no cost cap now."

    def reconsider(self) -> None:
        """After a limit has changed."""
        self._services.gateway.reservations.reconsider()
        self._tree.ring_all()
        if not self.reached:
            self._stop_asking()
            if self._session.paused == "cost" and not self._services.options.momentary:
                self._resume()

    def _stop_asking(self) -> None:
        if self._stopping:
            self._stopping.cancel()

    def report(self) -> str:
        """Cost by subtree."""
        costs: dict[int, float] = defaultdict(float)
        tokens: dict[int, int] = defaultdict(int)
        for node in self._tree.nodes.values():
            for owner in (node, *self._tree.ancestors(node)):
                tokens[owner.key] += node.tokens
                if node.cost is not None:
                    costs[owner.key] += node.cost
        lines = [
            f"{dollars(costs.get(node.key)):>9} {tokens[node.key]:>12,} tokens  {'  ' * node.depth}{node.name}"
            for node in in_tree_order(self._tree.nodes.values())
        ]
        return "\n".join([f"{self.summary()}." if self._session.max_cost else "There is no cost cap.", *lines])


def _if_paid(node: Node) -> float:
    """What its tokens that have no price would cost at the assumed one."""
    output = min(node.output, node.unpriced)
    return ((node.unpriced - output) * ASSUMED.input + output * ASSUMED.output) / 1e6
