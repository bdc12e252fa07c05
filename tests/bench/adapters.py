"""CPU that each wire API takes, beside its official SDK. Run it with `python -m tests.bench.adapters`.

The provider is another process, so only the client is counted. Each figure is the best of three.
"""

import asyncio
import multiprocessing
import time
from contextlib import contextmanager

import uvloop

from legion_core.config.model import Credentials, Model
from legion_core.config.settings import RetrySettings
from legion_core.llm.gateway import Gateway
from legion_core.protocol.tools import ToolSpec
from tests.llm.provider import READ, Heard, Provider, request, result, stream, user
from tests.llm.streams import STREAMS

DELTAS, AGENTS, TURNS = 10_000, 30, 11
TOOLS = [ToolSpec(f"tool{number}", "Does a thing. " * 20, READ.parameters) for number in range(8)]


class Forgetful(Heard):
    def streamed(self, delta):
        pass


def _serve(api, reply, pipe):
    async def serve():
        async with Provider() as provider:
            provider.answers = [stream(STREAMS[api](**reply))]
            pipe.send(provider.url)
            await asyncio.Event().wait()

    asyncio.run(serve())


@contextmanager
def serving(api, **reply):
    ours, theirs = multiprocessing.Pipe()
    server = multiprocessing.Process(target=_serve, args=(api, reply, theirs))
    server.start()
    try:
        yield Model(provider="local", id="m", api=api, base_url=ours.recv())
    finally:
        server.kill()
        server.join()


def best(work):
    def once():
        began = time.process_time()
        work()
        return (time.process_time() - began) * 1000

    return min(once() for _ in range(3))


async def converse(model, agents, turns):
    gateway = Gateway(RetrySettings(), lambda model: asyncio.sleep(0, Credentials("key", {})))

    async def agent():
        messages, listener = [user("Go")], Forgetful()
        for _ in range(turns):
            reply = await gateway.complete(request(model, *messages, tools=TOOLS), listener)
            messages += [reply, *(result(call.id, "A line of a file.\n" * 50) for call in reply.calls)]

    await asyncio.gather(*(agent() for _ in range(agents)))
    await gateway.aclose()


def sdk_stream(api, url):
    """The SDK's lightest way to stream: its plain iterator, with no message being built."""
    from tests.llm.oracles import HELLO, anthropic_client, google_client, openai_client

    openai, anthropic, google = openai_client(url), anthropic_client(url), google_client(url)
    return {
        "openai-completions": lambda: openai.chat.completions.create(model="m", messages=HELLO, stream=True),
        "anthropic-messages": lambda: anthropic.messages.create(model="m", messages=HELLO, max_tokens=9, stream=True),
        "openai-responses": lambda: openai.responses.create(model="m", input="Hello", stream=True),
        "google-generative-ai": lambda: google.models.generate_content_stream(model="m", contents="Hello"),
    }[api]


def measure(api):
    with serving(api, words=["Reading ", "it."], calls=[{"path": "a.py"}]) as model:
        requests = best(lambda: uvloop.run(converse(model, AGENTS, TURNS)))
    with serving(api, words=["word "] * DELTAS) as model:
        ours = best(lambda: uvloop.run(converse(model, 1, 1)))
        events = sdk_stream(api, model.base_url)
        theirs = best(lambda: sum(1 for _ in events()))
    print(f"{api:22}{ours:12.0f}{theirs:10.0f}{theirs / ours:7.0f}x{requests:15.0f}")


if __name__ == "__main__":
    print(f"{'CPU, ms':22}{f'{DELTAS} deltas':>12}{'its SDK':>10}{'ratio':>8}{f'{AGENTS * TURNS} requests':>15}")
    for name in STREAMS:
        measure(name)
