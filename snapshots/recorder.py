"""Writes the events that an engine would have sent, on a pinned clock. Times are seconds into the session."""

import random

from msgspec.structs import replace

from legion_core.protocol import events as ev
from legion_core.protocol import messages as m
from legion_core.protocol.commands import Review
from legion_core.protocol.records import ROOT, MergeRequest, Node, Session

START = 1_767_261_600.0  # 2026-01-01 10:00 UTC
PROJECT = "/home/dev/shop"
LARGE, SMALL = "anthropic/claude-opus-4-5", "anthropic/claude-sonnet-4-5"


class Recording:
    """`timeline` is what a ledger holds. `passing` and `in_flight` are the unstored events that are current `now`."""

    def __init__(self, title="", seed=0):
        self.timeline, self.passing, self.in_flight, self.reviews = [], [], {}, {}
        self.now, self.nodes, self.random = START, {}, random.Random(seed)
        self._steps, self._keys, self._streams = [], 0, []
        self.session = Session(
            key="7f3a9c21", cwd=PROJECT, project=PROJECT, created=START, title=title, branch="main", max_cost=50
        )
        self.emit(0, self.session)
        self._add(0, ROOT, "root", None, "root", "")

    def finish(self, at):
        """Steps may be written agent by agent: they are played here in the order of their times."""
        for when, step in sorted(self._steps, key=lambda pair: pair[0]):
            self.now = START + when
            step()
        self.now = START + at
        if self._streams:
            self.passing.append(ev.Pulse([ev.Spent(key, began, self.now, n) for key, began, n in self._streams]))
        return self

    def emit(self, at, event):
        self._steps.append((at, lambda: self._put(event)))

    def change(self, at, key, **fields):
        self._steps.append((at, lambda: self._put(replace(self.nodes[key], **fields))))

    def log(self, at, key, kind, text, other=None, status=""):
        self.emit(at, ev.Logged(START + at, key, kind, text, other, status=status))

    def launch(self, at, parent, name, role, task):
        self._keys += 1
        self._add(at, self._keys, name, parent, role, task)
        self.log(at, self._keys, "launch", task)
        self.user(at, self._keys, task)
        return self._keys

    def phase(self, at, key, phase):
        self.change(at, key, phase=phase)
        self.log(at, key, "phase", phase)

    def end(self, at, key, reason, status="settled"):
        self.change(at, key, status=status, ok=status == "settled", reason=reason, ended=START + at)
        self.log(at, key, "end", reason)

    def work(self, key, since, until, pace=45):
        """Replies with no messages behind them, which pause while their tools run. Gives when the next begins."""
        while (end := since + self.random.uniform(6, 22)) < until:
            self._spend(since, end, key, int((end - since) * pace * self.random.uniform(0.7, 1.3)))
            since = end + self.random.uniform(0.5, 5)
        return since

    def doing(self, at, key, text):
        self.passing.append(ev.Activity(key, START + at, text))

    def streaming(self, key, since, tokens, text=""):
        self._streams.append((key, START + since, tokens))
        if text:
            self.in_flight[key] = [ev.MessageStart(key, (ev.Delta("text_delta", 0, text),))]

    def user(self, at, key, text):
        self._message(at, key, m.UserMessage, content=[m.Text(text)])

    def reply(self, at, key, *blocks, error=None):
        content = [m.Text(block) if isinstance(block, str) else block for block in blocks]
        output = len(repr(content)) // 4
        stop = "error" if error else "toolUse" if isinstance(content[-1], m.ToolCall) else "stop"
        provider, model = LARGE.split("/")
        usage = m.Usage(input=900, output=output, total_tokens=900 + output)
        fields = {"api": "anthropic-messages", "provider": provider, "model": model, "usage": usage}
        self._message(at, key, m.AssistantMessage, content=content, stop_reason=stop, error_message=error, **fields)
        self._spend(max(at - output / 50, 0), at, key, output)

    def tool(self, at, key, name, arguments, result, *before, error=False, **details):
        """A reply that ends in one call, and its result; with a result of None the call is still running."""
        call = m.ToolCall(f"call_{len(self._steps)}", name, arguments)
        self.reply(at, key, *before, call)
        if result is None:
            self.in_flight[key] = [ev.ToolStart(key, call.id, name, arguments)]
            return
        fields = {"tool_call_id": call.id, "tool_name": name, "is_error": error, "details": details or None}
        self._message(at + 0.5, key, m.ToolResultMessage, content=[m.Text(result)], **fields)

    def tell(self, at, key, kind, sender, text):
        fields = {"custom_type": kind, "display": True, "details": {"from": sender}}
        self._message(at, key, m.CustomMessage, content=[m.Text(text)], **fields)

    def open_mr(self, at, key, node_id, message, patch, contract="", verdict="", log="", graded=None, **fields):
        lines = patch.splitlines()
        mr = MergeRequest(
            key=key,
            id=node_id,
            status="open",
            branch=f"legion/7f3a9c21/{node_id.rpartition('.')[2]}-{key}",
            commit=f"{self.random.getrandbits(160):040x}",
            base=f"{self.random.getrandbits(160):040x}",
            into=ROOT,
            target="main",
            title=message.splitlines()[0],
            created=START + at,
            files=sum(line.startswith("diff --git") for line in lines),
            insertions=sum(line.startswith("+") and not line.startswith("+++") for line in lines),
            deletions=sum(line.startswith("-") and not line.startswith("---") for line in lines),
            reviewed=bool(verdict),
            verified=bool(log),
        )
        if graded:
            mr = replace(mr, evidence=graded.grade, evidence_sentence=graded.sentence, verified=graded.verified)
        mr = replace(mr, **fields)
        self.reviews[node_id] = Review(mr, message, patch, contract, verdict, log, graded)
        self.emit(at, mr)
        self.log(at, key, "mr", mr.title)
        return mr

    def merge(self, at, mr):
        self.reviews[mr.id].mr = merged = replace(mr, status="merged")
        self.emit(at, merged)
        self.log(at, mr.key, "merge", mr.title, mr.into, "merged")

    def _put(self, event):
        if isinstance(event, Node):
            self.nodes[event.key] = event
        self.timeline.append((self.now, event))

    def _message(self, at, key, kind, **fields):
        self.emit(at, ev.MessageEnd(key, kind(timestamp=int((START + at) * 1000), **fields)))

    def _add(self, at, key, name, parent, role, task):
        def add():
            above = self.nodes.get(parent)
            leads = role in ("root", "centurion")
            node = Node(
                key=key,
                id=f"{above.id}.{name}" if above else name,
                parent=parent,
                role=role,
                status="running" if above else "waiting",
                model=LARGE if leads else SMALL,
                thinking="high" if leads else None,
                depth=above.depth + 1 if above else 0,
                spawn_mode="rpc" if role == "centurion" else "inprocess",
                cwd=PROJECT,
                created=self.now,
                started=self.now,
                task=task,
                context_window=200_000,
            )
            self._put(node)

        self._steps.append((at, add))

    def _spend(self, began, at, key, output):
        def spend():
            node = self.nodes[key]
            context = (node.context or 6000) + output + 1400
            cost = (output * 15 + context * 0.5) / 1e6 * (1.7 if node.model == LARGE else 1)
            self._put(ev.Spent(key, START + began, self.now, output))
            totals = {"tokens": node.tokens + context, "output": node.output + output, "turns": node.turns + 1}
            self._put(replace(node, cost=(node.cost or 0) + cost, context=context, active=self.now, **totals))

        self._steps.append((at, spend))
