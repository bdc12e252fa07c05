"""Values written as `$NAME` or `!command`, and the record of which ones must never be shown."""

import os
import re
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

from legion_core.config.fields import plain_key
from legion_core.protocol.errors import BadSetup
from legion_core.system.spotting import SHORTEST

if TYPE_CHECKING:
    import asyncio

COMMAND_SECONDS = 60  # long enough to unlock a password manager

_REFERENCE = r"(?a)\$(?:([$!])|\{(?:env:)?([A-Za-z_]\w*)\}|([A-Za-z_]\w*)|\{([A-Za-z_]\w*):-([^}]*)\})"
_SECRET_WORDS = ("auth", "key", "token", "secret", "password", "cookie")
# Local servers are given dummy keys. Masking one would mangle every file that has that word in it.
_DUMMIES = (
    "lmstudio", "llamacpp", "llamaserver", "llamaswap", "koboldcpp", "localhost",
    "notneeded", "notrequired", "placeholder", "anything", "whatever", "password",
)  # fmt: skip


def variables(written: str) -> list[str]:
    """The names of the environment variables that a value refers to."""
    if written.startswith("!") or "$" not in written:
        return []
    if written[0] == "$" and written.isascii() and written[1:].isidentifier():
        return [written[1:]]  # the usual case, which spares start-up the compiling of a pattern
    return [match[2] or match[3] or match[4] for match in re.finditer(_REFERENCE, written) if not match[1]]


def unset(written: str, env: Mapping[str, str]) -> list[str]:
    """The variables that it needs and lacks. One with a default is not needed."""
    lacking = (name for name in variables(written) if not (env.get(name) or os.environ.get(name)))
    return [name for name in lacking if f"${{{name}:-" not in written]


def looks_secret(name: str) -> bool:
    """Whether a header or a variable of this name is likely to carry a credential."""
    return any(word in name.lower() for word in _SECRET_WORDS)


class Secrets:
    """The credentials that a configuration refers to: what is masked, and what each `!command` gave."""

    def __init__(self) -> None:
        self.names: set[str] = set()
        self.values: set[str] = set()  # grows as commands are run
        self.only_masked: set[str] = set()  # those of them that are the user's own, which the root's shell may have
        self._commands: dict[str, asyncio.Task[str]] = {}

    def add_variable(self, name: str) -> None:
        self.names.add(name)
        self.add_value(os.environ.get(name, ""))

    def add_value(self, value: str) -> None:
        value = value.strip().removeprefix("Bearer ")
        if len(value) >= SHORTEST and plain_key(value).replace(".", "") not in _DUMMIES:
            self.values.add(value)

    def mask_too(self, values: set[str]) -> None:
        self.only_masked |= values
        self.values |= values

    def add(self, written: str) -> None:
        """Record a credential as it is written in a file, running nothing."""
        names = variables(written)
        for name in names:
            self.add_variable(name)
        if not names and not written.startswith("!"):
            self.add_value(_expand(written, {}))

    async def resolve(self, written: str, what: str, env: Mapping[str, str] | None = None) -> str:
        """The value that `written` stands for. `what` names it in an error. What a command gives is kept."""
        import asyncio

        if not written.startswith("!"):
            if missing := unset(written, env or {}):
                raise BadSetup(f"{what} needs the environment variable {missing[0]}, which is not set")
            return _expand(written, env or {})
        if written not in self._commands:
            self._commands[written] = asyncio.create_task(self._run(written, what))
        return await asyncio.shield(self._commands[written])  # other agents may be waiting for it too

    def forget(self, values: Collection[str | None]) -> None:
        """The commands that gave these will be run again. The values stay masked."""
        self._commands = {
            written: task for written, task in self._commands.items() if not (task.done() and task.result() in values)
        }

    async def _run(self, written: str, what: str) -> str:
        try:
            value = await _output(written[1:], what)
        except BaseException:
            del self._commands[written]
            raise
        if not (os.path.isabs(value) and os.path.exists(value)):  # masking what `!pwd` gives would garble every path
            self.add_value(value)
        return value


def _expand(written: str, env: Mapping[str, str]) -> str:
    def value(match: re.Match[str]) -> str:
        name = match[2] or match[3] or match[4]
        return match[1] or env.get(name) or os.environ.get(name) or match[5] or ""

    return re.sub(_REFERENCE, value, written) if "$" in written else written


async def _output(command: str, what: str) -> str:
    """Errors quote neither the command nor its output: either may hold the key."""
    from legion_core.system.process import run_program

    try:
        done = await run_program(["/bin/sh", "-c", command], cwd=None, env=os.environ, timeout=COMMAND_SECONDS)
    except TimeoutError:
        raise BadSetup(f"The command for {what} gave no answer in {COMMAND_SECONDS} s") from None
    value = done.stdout.decode(errors="replace").strip()
    if done.code or not value:
        outcome = f"exited with {done.code}" if done.code else "printed nothing"
        raise BadSetup(f"The command for {what} {outcome}. Run it in a shell to see why.")
    return value
