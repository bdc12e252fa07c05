"""`legion.toml`, which counts only in a trusted project."""

import re
import tomllib
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from legion_core.config.files import convert, read_text, why
from legion_core.config.load import Config
from legion_core.config.paths import project_folders
from legion_core.config.spelling import tidied
from legion_core.protocol.describe import names
from legion_core.protocol.errors import BadSetup

Count = Annotated[int, Meta(ge=0)]
Minutes = Annotated[float, Meta(ge=0, le=1_000_000)]


class Swarm(Struct, frozen=True):
    max_workers: Annotated[int, Meta(ge=1)] = 5
    ramp_first_run: bool = True
    human_checkpoint_after_decompose: bool = True


class Budget(Struct, frozen=True):
    worker_timeout_minutes: Minutes = 30  # 0: no limit


class Reconciler(Struct, frozen=True):
    mediator_max_retries: Count = 2


class Review(Struct, frozen=True):
    enabled: bool = True
    max_review_redispatches: Count = 2


class Dispatch(Struct, frozen=True):
    always_cloud_patterns: tuple[str, ...] = ()
    cloud_minutes_threshold: Minutes = 5
    local_file_threshold: Count = 5


class PlanSettings(Struct, frozen=True):
    swarm: Swarm = Swarm()
    budget: Budget = Budget()
    reconciler: Reconciler = Reconciler()
    review: Review = Review()
    dispatch: Dispatch = Dispatch()


def load_settings(config: Config, cwd: Path) -> tuple[PlanSettings | None, list[str]]:
    """The nearest file's settings, if there is one that counts, and warnings."""
    path = next((path for folder in project_folders(cwd) if (path := folder / "legion.toml").exists()), None)
    if path is None:
        return None, []
    if config.trust != "trusted":
        # The engine has told of a file that was there when the session opened.
        return None, [] if path in config.untrusted else [f"{path} is new, and is ignored until /trust or /reload."]
    try:
        data = tidied(tomllib.loads(read_text(path)), PlanSettings)
    except (OSError, ValueError, RecursionError) as error:
        raise BadSetup(f"Cannot read {path}: {why(error)}") from None
    settings = convert(data, PlanSettings, path)
    for pattern in settings.dispatch.always_cloud_patterns:
        try:
            re.compile(pattern)
        except re.error as error:
            raise BadSetup(f"{path}: always_cloud_patterns takes regular expressions: {pattern!r}: {error}") from None
    known = {section: getattr(settings, section).__struct_fields__ for section in settings.__struct_fields__}
    unknown = [section for section in data if section not in known]
    unknown += [f"{section}.{key}" for section in known for key in data.get(section, ()) if key not in known[section]]
    return settings, [f"{path}: Legion has no setting {names(unknown)}."] if unknown else []
