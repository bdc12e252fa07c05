"""Keeps secrets out of text, whole or streamed."""

from binascii import b2a_base64
from collections.abc import Iterable, Mapping
from functools import lru_cache
from urllib.parse import unquote_to_bytes

from legion_core.system.spotting import SHORTEST, Spotter

MASK = "[masked key]"
_CONTEXT = 400  # bytes of a stream that are read again with the next chunk, in case a secret goes on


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
    if len(text) < SHORTEST:
        return text
    data = text.encode(errors="replace")
    masked = StreamMask(secrets).flush(data)
    return text if masked == data else masked.decode(errors="replace")


@lru_cache(4)
def _spotter(secrets: frozenset[str]) -> Spotter | None:
    real = real_secrets(secrets)
    return Spotter([secret.encode(errors="replace") for secret in real]) if real else None


class StreamMask:
    """Masks a stream, holding back only an ending that the next chunk could turn into a secret."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._spotter = _spotter(frozenset(secrets))
        self._data = b""  # the last that was let out, and then what is held back
        self._done = 0  # where the one ends
        self._masked_to = 0

    def feed(self, chunk: bytes) -> bytes:
        return self._release(chunk, is_last=False)

    def flush(self, chunk: bytes = b"") -> bytes:
        return self._release(chunk, is_last=True)

    def _release(self, chunk: bytes, *, is_last: bool) -> bytes:
        if self._spotter is None:
            return chunk
        data = self._data + chunk
        done = self._done
        cut = len(data) if is_last else max(self._spotter.unfinished(data), done)
        parts = []
        for start, end in self._spotter.spans(data):
            if end <= done or start >= cut:
                continue
            if start >= self._masked_to:
                parts += [data[done:start].rstrip(b"\\"), MASK.encode()]  # so that JSON stays whole
            parts.append(b"\n" * data.count(b"\n", max(start, done), end))  # and lines keep their numbers
            done = self._masked_to = end
        parts.append(data[done:cut])
        done = max(done, cut)
        dropped = max(done - _CONTEXT, 0)
        self._data = data[dropped:]
        self._done = done - dropped
        self._masked_to -= dropped
        return b"".join(parts)
