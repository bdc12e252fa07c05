"""GitHub's and GitLab's APIs on the loopback, for the real `gh` and `glab`."""

import json
import re
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

TOKEN = "dummy-forge-token"
LIMITED = "API rate limit exceeded for user ID 1."


class Pages(list):
    """An answer that is served an item at a time: in a list, or in one under `key`."""

    def __init__(self, items, key=None):
        super().__init__(items)
        self.key = key


class Forge(ThreadingHTTPServer):
    """`answers` maps a path to JSON, to bytes or to Pages. It takes port 443, so it needs a network of its own."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 443), _Handler)
        self.answers = {}
        self.opened = []  # what each request to open a pull request held
        self.changed = []  # the path and the fields of each request to change one
        self.limit = None  # the status with which every request is refused, or "graphql" for its second pages
        self.certificate = folder / "forge.pem"
        key = folder / "forge.key"
        request = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=forge"]
        request += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", self.certificate]
        subprocess.run(request, check=True, capture_output=True)
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(self.certificate, key)
        self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        address = urlsplit(self.path)
        answer = self.server.answers.get(address.path.removeprefix("/api/v3/").removeprefix("/api/v4/"))
        if not isinstance(answer, Pages):
            return self._send(answer)
        page = int(parse_qs(address.query).get("page", ["1"])[0])
        pages = {"first": 1, "last": len(answer)} | ({"next": page + 1} if page < len(answer) else {})
        links = (f'<https://127.0.0.1{address.path}?page={number}>; rel="{rel}"' for rel, number in pages.items())
        items = answer[page - 1 : page]
        body = {"total_count": len(answer), answer.key: items} if answer.key else items
        return self._send(body, {"Link": ", ".join(links)})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path.endswith("/merge_requests"):
            number = self._open(request)
            url = f"https://127.0.0.1/acme/web/shop/-/merge_requests/{number}"
            return self._send({"id": number, "iid": number, "state": "opened", "web_url": url})
        if self.path.endswith(("/comments", "/notes")):
            self.server.changed.append((self.path, request))
            return self._send({"id": 900 + len(self.server.changed)})
        asked = request.get("variables")
        operation = re.search(r"(?:query|mutation) ?(\w*)", request["query"])[1]
        if operation == "PullRequestCreate":
            url = f"https://127.0.0.1/acme/shop/pull/{self._open(asked['input'])}"
            return self._send({"data": {"createPullRequest": {"pullRequest": {"id": "P", "url": url}}}})
        if operation:  # one of gh's own
            return self._send(self.server.answers.get(operation))
        connection = re.search(r"(\w+)\(first: 100, after", request["query"])[1]
        nodes = self.server.answers.get(f"{connection} of {asked['owner']}/{asked['name']}#{asked['number']:d}", [])
        start = int(asked.get("endCursor") or 0)
        if start and self.server.limit == "graphql":  # which says so with status 200
            return self._send({"errors": [{"type": "RATE_LIMITED", "message": LIMITED}]})
        more = {"hasNextPage": start + 1 < len(nodes), "endCursor": str(start + 1) if nodes else None}
        found = {connection: {"nodes": nodes[start : start + 1], "pageInfo": more}}
        return self._send({"data": {"repository": {"pullRequest": found}}})

    def do_PATCH(self):
        self.server.changed.append((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
        return self._send({})

    def do_PUT(self):
        return self.do_PATCH()

    def _open(self, request):
        self.server.opened.append(request)
        return len(self.server.opened)

    def _send(self, answer, headers=None):
        status = 200
        if TOKEN not in str(self.headers):
            status = 401
            answer = {"message": "Bad credentials"}
        elif self.server.limit in (403, 429):
            status = self.server.limit
            answer = {"message": LIMITED} if status == 403 else b"Retry later\n"  # GitHub's; GitLab's
        elif answer is None:
            status = 404
            answer = {"message": "404 Not found"}
        body = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
        kind = "text/plain" if isinstance(answer, bytes) else "application/json"
        self.send_response(status)
        for name, value in ({"Content-Type": kind, "Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
