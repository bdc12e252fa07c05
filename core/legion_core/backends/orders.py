"""What the engine asks of a forked child."""

import marshal
from typing import Self

import msgspec
from msgspec import Struct

from legion_core.protocol.messages import ToolCall
from legion_core.tools.toolbox import Workspace


class Begin(Struct, tag=True):
    """Comes first, and is answered with the child's pid."""

    marshalled: bytes  # paths and the environment need not be valid Unicode, which msgspec's formats insist on

    @classmethod
    def at(cls, workspace: Workspace) -> Self:
        return cls(marshal.dumps(msgspec.to_builtins(workspace)))

    def workspace(self) -> Workspace:
        return msgspec.convert(marshal.loads(self.marshalled), Workspace)


class Run(Struct, tag=True):
    call: ToolCall
    anywhere: bool
