"""A scripted model on loopback. Tests give each agent a part to play; all else in Legion is real.

    model.part("lead", [call("read", path="a"), verdict(True)])       # or a list, by step
    model.part("lead", lambda turn: say(turn.last))                   # or a function, sync or async, of the Turn

An agent plays the part named by the first `<<name>>` or `<<name arg>>` in what it has been told, else the part "".
"""

import asyncio
import inspect
import json
import re
import threading
import traceback
from collections import Counter
from dataclasses import dataclass, field
from itertools import count

import uvloop
from aiohttp import web

SITUATION = re.compile(r"\n+<situation>(.*)</situation>")  # it depends on the day, so it is kept out of `told`
CUE = re.compile(r"<<(\w+) ?([^<>\n]*)>>")
TOKENS_IN, TOKENS_OUT = 500, 50


@dataclass
class Answer:
    text: str = ""
    calls: list = field(default_factory=list)
    status: int = 200  # any other is an HTTP error whose message is `text`
    headers: dict = field(default_factory=dict)
    finish: str | None = None
    tokens_in: int = TOKENS_IN
    gate: threading.Event | None = None

    def __add__(self, other):
        return Answer(self.text + other.text, self.calls + other.calls)

    def once(self, gate):
        """Hold the answer back until the event is set."""
        return Answer(**vars(self) | {"gate": gate})


def say(text, **more):
    return Answer(text, **more)


def call(tool, /, **arguments):
    return Answer(calls=[(tool, arguments)])


def verdict(ok=True, reason="done"):
    return say(json.dumps({"ok": ok, "reason": reason}))


def launch(agent, task, wait=True, **more):
    return call("subagent", agent=agent, task=task, **{"async": not wait}, **more)


def never():
    return say("never said").once(threading.Event())


def _text(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)


class Turn:
    """One request."""

    def __init__(self, body, headers):
        self.body, self.headers, self.messages, self.model = body, headers, body["messages"], body["model"]
        self.tools = [tool["function"]["name"] for tool in body.get("tools", [])]
        self.system = "\n".join(_text(m) for m in self.messages if m["role"] in ("system", "developer"))
        cues = (CUE.search(_text(m)) for m in self.messages if m["role"] == "user")
        self.part, self.arg = next((cue.groups() for cue in cues if cue), ("", ""))
        self.told = [""]  # before its first answer, and after each
        for message in self.messages:
            if message["role"] == "assistant":
                self.told.append("")
            elif message["role"] in ("user", "tool"):
                self.told[-1] += SITUATION.sub("", _text(message)) + "\n"
        self.step, self.last, self.everything = len(self.told) - 1, self.told[-1], "".join(self.told)
        self.situations = [found for m in self.messages for found in SITUATION.findall(_text(m))]
        self._check_pairing()

    def _check_pairing(self):
        waiting = set()
        for message in self.messages:
            if message["role"] == "tool":
                waiting.remove(message["tool_call_id"])
            else:
                assert not waiting, "a call has no result"
                waiting = {call["id"] for call in message.get("tool_calls") or []}
        assert not waiting, "a call has no result"


class ScriptedModel:
    def __init__(self, tls=None):
        self.parts, self.turns, self.faults = {}, [], []
        self._asked = Counter()
        self._ids, self._news = count(), threading.Condition()
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.url = asyncio.run_coroutine_threadsafe(self._listen(tls), self._loop).result()

    def part(self, name, script):
        """Returns the cue that makes an agent play it."""
        self.parts[name] = script
        return f"<<{name}>>"

    def of(self, part, arg=None, step=None):
        return [
            turn for turn in self.turns if turn.part == part and arg in (None, turn.arg) and step in (None, turn.step)
        ]

    def wait_for(self, part, step=0, times=1, seconds=60):
        """Block until that request has come in. Returns it."""
        with self._news:
            came = self._news.wait_for(lambda: self._asked[part, step] >= times or self.faults, seconds)
        assert not self.faults, self.faults[0]
        assert came, f"no request for step {step} of {part}"
        return self.of(part, step=step)[times - 1]

    def forget(self):
        self.turns.clear()
        self._asked.clear()

    def reached(self, part, step=0):
        """A gate for `Answer.once` that opens when that request has come in."""
        model = self

        class Gate:
            def is_set(self):
                return bool(model.of(part, step=step))

        return Gate()

    def close(self):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _listen(self, tls):
        app = web.Application(client_max_size=2**28)
        app.router.add_post("/v1/chat/completions", self._serve)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=2048, ssl_context=tls).start()
        return f"{'https' if tls else 'http'}://127.0.0.1:{self._runner.addresses[0][1]}/v1"

    async def _serve(self, request):
        body = await request.json()
        try:
            answer = await self._decide(Turn(body, request.headers))
        except Exception:
            with self._news:
                self.faults.append(traceback.format_exc())
                self._news.notify_all()
            answer = say("the script failed", status=400)
        while answer.gate and not answer.gate.is_set():
            await asyncio.sleep(0.01)  # a gate is set from another thread, or is a condition with no event of its own
        if answer.status != 200:
            return web.json_response({"error": {"message": answer.text}}, status=answer.status, headers=answer.headers)
        return web.Response(text=self._stream(answer), content_type="text/event-stream")

    async def _decide(self, turn):
        with self._news:
            self.turns.append(turn)
            self._asked[turn.part, turn.step] += 1
            self._news.notify_all()
        script = self.parts[turn.part]
        answer = script if callable(script) else script[min(turn.step, len(script) - 1)]
        answer = answer(turn) if callable(answer) else answer
        return await answer if inspect.isawaitable(answer) else answer

    def _stream(self, answer):
        deltas = [{"content": word} for word in re.findall(r"\s*\S+|\s+$", answer.text)]
        for index, (name, arguments) in enumerate(answer.calls):
            function = {"name": name, "arguments": json.dumps(arguments)}
            call = {"index": index, "id": f"c{next(self._ids)}", "type": "function", "function": function}
            deltas.append({"tool_calls": [call]})
        finish = answer.finish or ("tool_calls" if answer.calls else "stop")
        usage = {"prompt_tokens": answer.tokens_in, "completion_tokens": TOKENS_OUT}
        chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
        chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": finish}], "usage": usage})
        return "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"
