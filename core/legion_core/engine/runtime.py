"""The event loop and the collector, set up for a process that holds an engine."""

import gc
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


def run(main: Coroutine[Any, Any, T]) -> T:
    # Start-up is nearly all imports, whose objects live for ever: collecting while they are made finds nothing.
    gc.disable()
    import uvloop

    import legion_core.engine.engine  # noqa: F401

    gc.freeze()
    gc.set_threshold(20_000)
    gc.enable()
    return uvloop.run(main)
