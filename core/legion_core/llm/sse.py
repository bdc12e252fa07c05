"""Cuts a stream of server-sent events into the data of each."""

from codecs import BOM_UTF8

from legion_core.llm.failures import Failure

MAX_EVENT = 32 << 20
MAX_STREAM = 256 << 20
_MAX_STRAY = 64 << 10


class Splitter:
    """An incremental parser of one stream, which refuses an endless one."""

    def __init__(self) -> None:
        self.stray = b""  # lines that belong to no event: some servers put an error there
        self._unfinished: list[bytes] = []
        self._data: list[bytes] = []
        self._since_event = 0
        self._total = 0

    def feed(self, chunk: bytes) -> list[bytes]:
        self._total += len(chunk)
        self._since_event += len(chunk)
        if self._since_event > MAX_EVENT or self._total > MAX_STREAM:
            why = f"the reply passed {MAX_EVENT >> 20} MB in one event, or {MAX_STREAM >> 20} in all"
            raise Failure("refused", why)
        cut = chunk.rfind(b"\n") + 1
        if not cut:
            self._unfinished.append(chunk)
            return []
        lines = b"".join([*self._unfinished, chunk[:cut]]).removeprefix(BOM_UTF8).splitlines()
        self._unfinished = [chunk[cut:]]
        events = []
        data = self._data
        for line in lines:
            if not line:
                if event := b"\n".join(data).strip():
                    events.append(event)
                data.clear()
            elif line.startswith(b"data:"):
                data.append(line[5:])
            elif not line.startswith((b"event:", b":", b"id:", b"retry:")) and len(self.stray) < _MAX_STRAY:
                self.stray += line[:_MAX_STRAY] + b"\n"
        if events:
            self._since_event = len(chunk) - cut
        return events

    def flush(self) -> list[bytes]:
        """At the end of the stream: a last event that no blank line followed."""
        return self.feed(b"\n\n")
