"""A scripted model for the real Codex, which speaks only the Responses API, and has tools called from JavaScript."""

import json
import re
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.model import call, say

USAGE = {"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100}


def tool(name, /, **arguments):
    return call("exec", script=f"text(await tools.{name}({json.dumps(arguments)}))")


class Responses(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        step = sum(item.get("type") == "custom_tool_call_output" for item in body["input"])
        answer = say("A title") if "format" in body["text"] else self.server.script(step, body)
        self.send_response(answer.status)
        self.end_headers()
        for event in events(answer, step):
            self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())
            time.sleep(self.server.pause)

    def log_message(self, *words):
        pass


def events(answer, step):
    if answer.text:
        message = {"type": "message", "id": f"m{step}", "role": "assistant", "content": []}
        yield {"type": "response.output_item.added", "item": message}
        for word in re.findall(r"\s*\S+", answer.text):
            yield {"type": "response.output_text.delta", "delta": word}
        content = [{"type": "output_text", "text": answer.text}]
        yield {"type": "response.output_item.done", "item": message | {"content": content}}
    for name, arguments in answer.calls:
        item = {"type": "custom_tool_call", "call_id": f"c{step}", "name": name, "input": arguments["script"]}
        yield {"type": "response.output_item.done", "item": item}
    yield {"type": "response.completed", "response": {"id": "reply", "usage": USAGE}}


@contextmanager
def model_for_codex(project, script, pause=0):
    """`script` makes an Answer of a step's number and its request. `pause` follows each token. Gives the port."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Responses) as server:
        server.script = script
        server.pause = pause
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        provider = f'name = "test"\nwire_api = "responses"\nbase_url = "http://127.0.0.1:{server.server_port}"'
        settings = f'model_provider = "test"\n[model_providers.test]\n{provider}\n'
        project.write(project.home / ".codex/config.toml", settings)
        try:
            yield server.server_port
        finally:
            server.shutdown()
