"""Keeps the values of provider keys out of text, whole or streamed."""

import re
from binascii import b2a_base64
from collections.abc import Iterable, Mapping
from urllib.parse import unquote_to_bytes

MASK = "[masked key]"
SHORTEST = 8  # local servers are given stand-ins such as "none" or "ollama", and masking those would garble code


def real_secrets(secrets: Iterable[str]) -> list[str]:
    """Longest first, so that a key that contains another is masked whole."""
    return sorted({secret for secret in secrets if len(secret) >= SHORTEST}, key=len, reverse=True)


def proxy_logins(env: Mapping[str, str]) -> set[str]:
    """Each `user:password` in the proxy variables: as it is written, and as `curl -v` shows it."""
    logins = set()
    for name in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "all_proxy"):
        login = env.get(name, "").split("://", 1)[-1].rpartition("@")[0]
        if ":" in login:
            logins |= {login, b2a_base64(unquote_to_bytes(login), newline=False).decode()}
    return logins


def mask(text: str, secrets: Iterable[str]) -> str:
    for secret in real_secrets(secrets):
        text = text.replace(secret, MASK)
    return text


class StreamMask:
    """Masks a stream, holding back only an ending that the next chunk could turn into a key."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = [secret.encode(errors="surrogateescape") for secret in real_secrets(secrets)]
        self._held = b""

    def feed(self, chunk: bytes) -> bytes:
        data = self._held + chunk
        cut = min((_unfinished(data, secret) for secret in self._secrets), default=len(data))
        return self._release(data, cut)

    def flush(self) -> bytes:
        return self._release(self._held, len(self._held))

    def _release(self, data: bytes, cut: int) -> bytes:
        parts, done = [], 0
        if any(secret in data for secret in self._secrets):
            for match in re.finditer(b"|".join(map(re.escape, self._secrets)), data):
                if match.end() > cut:
                    cut = min(cut, match.start())
                    break
                parts += [data[done : match.start()], MASK.encode()]
                done = match.end()
        self._held = data[cut:]
        return b"".join([*parts, data[done:cut]])


def _unfinished(data: bytes, secret: bytes) -> int:
    """Where the longest ending of `data` that is the start of `secret` begins."""
    at = max(len(data) - len(secret), -1)
    while (at := data.find(secret[:1], at + 1)) >= 0:
        if secret.startswith(data[at:]):
            return at
    return len(data)
