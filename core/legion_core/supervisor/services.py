"""What every part of an open session shares."""

import asyncio
import logging
from collections import Counter
from collections.abc import Coroutine
from typing import Any

from legion_core.config.load import Config
from legion_core.config.teams import Preset
from legion_core.ledger.ledger import Ledger
from legion_core.ledger.sessions import Folder
from legion_core.llm.gateway import Gateway
from legion_core.protocol.errors import Refusal
from legion_core.protocol.events import Notice
from legion_core.protocol.options import Options
from legion_core.protocol.records import Session
from legion_core.supervisor.inbox import Inboxes
from legion_core.supervisor.pulses import Pulses
from legion_core.supervisor.questions import Questions
from legion_core.supervisor.transcript import Preambles
from legion_core.supervisor.tree import Tree
from legion_core.system.masking import mask
from legion_core.system.owner import Owner
from legion_core.tools.leftovers import Leftovers

log = logging.getLogger(__name__)


class Services:
    """A session's stores and settings. None of them starts or ends a node."""

    def __init__(self, ledger: Ledger, folder: Folder, session: Session, config: Config, options: Options) -> None:
        self.ledger = ledger
        self.folder = folder
        self.session = session
        self.config = config  # a reload replaces it, so keep no copy
        self.options = options
        self.preset: Preset | None = None
        self.asleep = True  # until the tree is resumed, only the children that Legion itself needs may run
        self.watched: Counter[int] = Counter()  # how many clients follow each node's conversation
        self.tree = Tree(ledger)
        self.preambles = Preambles(ledger)
        self.inboxes = Inboxes(ledger, self.tree)
        self.questions = Questions(ledger, options.interactive or options.answers == "all")
        self.pulses = Pulses(ledger)
        self.owner = Owner()
        self.leftovers: dict[int, Leftovers] = {}  # by node, if its commands run on another machine
        self.gateway = Gateway(config.settings.retry, config.models.credentials)
        self._tasks: set[asyncio.Task[Any]] = set()

    def masked(self, text: str) -> str:
        return mask(text, self.config.secret_values)

    def warn(self, text: str) -> None:
        self.ledger.emit(Notice(text, "warning"))

    def spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """A background task, which ends with the engine at the latest."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._reap)
        return task

    def _reap(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) and not isinstance(error, Refusal):
            log.error("a background task failed", exc_info=error)
            self.ledger.emit(Notice(f"Internal error: {error!r}. See {self.folder.log}.", "error"))
