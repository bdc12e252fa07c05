"""An MCP server over stdio that starts at once, for the tests that start one again and again."""

import json
import os
import subprocess
import sys
import time

EITHER = {"type": "object", "properties": {"a": {}, "b": {}}, "anyOf": [{"required": ["a"]}, {"required": ["b"]}]}


def note(text):
    with open(os.environ["NOTES"], "a") as file:
        file.write(f"{text}\n")


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def add(call):
    return call["arguments"]["a"] + call["arguments"]["b"]


def die(call):
    print(os.environ.get("LAST_WORDS", "out of cheese"), file=sys.stderr, flush=True)
    os._exit(1)


def hang(call):
    subprocess.Popen(["sleep", "600"], start_new_session=True, stdout=subprocess.DEVNULL)
    note("hang")
    time.sleep(600)


def plod(call):
    for step in range(14):
        send(
            method="notifications/progress", params={"progressToken": call["_meta"]["progressToken"], "progress": step}
        )
        time.sleep(0.05)
    return "arrived"


def answer(method, params):
    tools = {tool.__name__: tool for tool in (add, die, hang, plod)}
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "plain", "version": "1"}}
        return {"protocolVersion": params["protocolVersion"], **about}
    if method == "tools/list":
        return {"tools": [{"name": name, "inputSchema": EITHER} for name in tools]}
    return {"content": [{"type": "text", "text": str(tools[params["name"]](params))}]}


if __name__ == "__main__":
    note(f"start {os.getpid()} {os.environ['SERVICE_TOKEN']}")
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            send(id=request["id"], result=answer(request["method"], request.get("params")))
