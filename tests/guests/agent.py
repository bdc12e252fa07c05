"""A small agent, quick to start. It carries out each line of its latest message that begins with `@@`.

@@ sh COMMAND      runs it unasked         @@ tool NAME JSON   calls one of Legion's tools
@@ ask COMMAND     asks first              @@ cost DOLLARS     reports its total
@@ write PATH      asks, and shows a diff  @@ hang             until it is cancelled
@@ choices         says its mode and model

Then it says what it was told, and gives its verdict. The tests hold both sides to the protocol's own schema.
"""

import json
import os
import subprocess
import sys
import threading
from queue import SimpleQueue

OPTIONS = [{"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_once", "reject_once")]


def send(**message):
    os.write(1, json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")


def text(words):
    return {"type": "text", "text": words}


class Agent:
    def __init__(self):
        self.cancelled = threading.Event()
        self.answers = SimpleQueue()
        self.choices = []

    def hear(self, message):
        params = message.get("params")
        match message.get("method"):
            case "initialize":
                send(id=message["id"], result={"protocolVersion": 1, "agentCapabilities": {"loadSession": True}})
            case "session/new" | "session/load":
                self.server = params["mcpServers"][0]
                self.session = params.get("sessionId") or os.urandom(4).hex()
                if "sessionId" in params:
                    self.say("REPLAYED")
                send(id=message["id"], result={"sessionId": self.session, "models": {}})
            case "session/prompt":
                self.cancelled.clear()
                threading.Thread(target=self.work, args=[message["id"], params["prompt"]], daemon=True).start()
            case "session/set_mode" | "session/set_model":
                self.choices.append(params.get("modeId") or params["modelId"])
                send(id=message["id"], result={})
            case "session/cancel":
                self.cancelled.set()
            case None:
                self.answers.put(message["result"])

    def work(self, number, prompt):
        texts = [block["text"] for block in prompt if not block["text"].startswith("<situation>")]
        self.update("agent_thought_chunk", content=text("Thinking."))
        for line in texts[-1].splitlines():
            if line.startswith("@@ "):
                verb, _, rest = line[3:].partition(" ")
                getattr(self, f"do_{verb}")(rest)
            if self.cancelled.is_set():
                send(id=number, result={"stopReason": "cancelled"})
                return
        told = "\n".join(texts).replace("@@", "")
        self.say(f"Session {self.session}\nI was told: {told}\n")
        self.say('{"ok": true, "reason": "done"}')
        send(id=number, result={"stopReason": "end_turn"})

    def update(self, what, **more):
        send(method="session/update", params={"sessionId": self.session, "update": {"sessionUpdate": what, **more}})

    def say(self, words):
        self.update("agent_message_chunk", content=text(words))

    def is_allowed(self, **call):
        question = {"sessionId": self.session, "toolCall": call, "options": OPTIONS}
        send(id="question", method="session/request_permission", params=question)
        return self.answers.get()["outcome"].get("optionId") == "allow_once"

    def do_sh(self, command, name=None):
        name = name or os.urandom(4).hex()
        given = {"command": command}
        self.update("tool_call", toolCallId=name, title=command, kind="execute", status="in_progress", rawInput=given)
        done = subprocess.run(command, shell=True, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        content = [{"type": "content", "content": text(done.stdout + done.stderr)}]
        status = "failed" if done.returncode else "completed"
        self.update("tool_call_update", toolCallId=name, status=status, content=content)

    def do_ask(self, command):
        name = os.urandom(4).hex()
        if self.is_allowed(toolCallId=name, kind="execute", rawInput={"command": command}):
            self.do_sh(command, name)
        else:
            self.cancelled.wait()

    def do_write(self, path):
        content = [{"type": "diff", "path": os.path.abspath(path), "newText": "new\n"}]
        if self.is_allowed(toolCallId=path, kind="edit", content=content):
            with open(path, "w") as file:
                file.write("new\n")
            self.update("tool_call_update", toolCallId=path, status="completed")
        else:
            self.cancelled.wait()

    def do_tool(self, rest):
        name, _, arguments = rest.partition(" ")
        self.update("tool_call", toolCallId=name, title=f"legion_{name}", kind="other", status="in_progress")
        command = [self.server["command"], *self.server["args"]]
        env = {variable["name"]: variable["value"] for variable in self.server["env"]}
        given = json.loads(arguments) | {"wait_for_previous": True}  # as from Gemini CLI
        request = {"id": 1, "method": "tools/call", "params": {"name": name, "arguments": given}}
        with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as relay:
            print(json.dumps(request), file=relay.stdin, flush=True)
            result = json.loads(relay.stdout.readline())["result"]
        self.update("tool_call_update", toolCallId=name, status="completed")
        self.say(f"It answered: {result['content'][0]['text']}\n")

    def do_choices(self, rest):
        self.say(f"Chosen: {' '.join(self.choices)}\n")

    def do_cost(self, dollars):
        self.update("usage_update", used=100, size=1000, cost={"amount": float(dollars), "currency": "USD"})

    def do_hang(self, rest):
        self.cancelled.wait()


agent = Agent()
for line in sys.stdin:
    agent.hear(json.loads(line))
