"""The imports, the event loop and the collector, set up for a process that holds an engine."""

import gc
import os
import sys
from collections.abc import Coroutine
from importlib import import_module
from typing import Any, TypeVar

T = TypeVar("T")


def run(main: Coroutine[Any, Any, T]) -> T:
    # Start-up is nearly all imports, whose objects live for ever: collecting while they are made finds nothing.
    gc.disable()
    sys.setdlopenflags(os.RTLD_LAZY)  # as programs are linked: libcurl brings 19 libraries, and calls little of them
    import_module("legion_core.engine.engine")
    import uvloop

    gc.freeze()
    gc.set_threshold(20_000)
    gc.enable()
    return uvloop.run(main)
