"""The switches in `teams.json`: what each file says, which value is in force, and how one is changed."""

from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from legion_core.config.files import Json, read_json
from legion_core.config.paths import user_dir
from legion_core.config.settings import write_setting
from legion_core.config.teams import TeamsFile
from legion_core.config.validation import validate
from legion_core.protocol.errors import BadSetup

LAYERS = ("default", "user", "project")
_SWITCH = ("true", "false")


class Setting(Struct):
    key: str
    about: str
    choices: tuple[str, ...] = ()  # none for a number


SETTINGS = (
    Setting("maxConcurrent", "The most agents that work at once. It can only lower maxActiveNodes."),
    Setting("defaultTimeout", "Seconds that an agent may take, unless its role says. 0 is no limit."),
    Setting("defaultMaxTurns", "Turns that an agent may take, unless its role says. 0 is no limit."),
    Setting("worktreeIsolation", "Gives each agent that writes a git worktree of its own.", _SWITCH),
    Setting("backend", "auto lets O move an agent to a tmux pane. headless never opens one.", ("auto", "headless")),
    Setting("tasks.enabled", "Offers agents the task board.", _SWITCH),
    Setting("peers.enabled", "Lets your Legion sessions write to each other.", _SWITCH),
    Setting("peers.scope", "Whether peers are this repository's sessions, or all of yours.", ("project", "all")),
    Setting("peers.policy", "What happens to a peer's message. hold asks you.", ("hold", "accept", "refuse")),
)


class Layers(Struct):
    files: dict[str, Path]
    data: dict[str, Json]  # by layer
    in_force: Json
    trusted: bool

    def value(self, layer: str, key: str) -> Any:
        return _dig(self.data[layer], key)

    def origin(self, key: str) -> str:
        """The layer whose value is in force."""
        heeded = LAYERS if self.trusted else LAYERS[:-1]
        wanted = _dig(self.in_force, key)
        giving = [layer for layer in heeded if self.value(layer, key) == wanted]
        return giving[-1] if giving and wanted is not None else "default"

    def unheeded(self, key: str) -> str:
        """Why the project's value is not in force."""
        if self.value("project", key) is None or self.origin(key) == "project":
            return ""
        if self.trusted:
            return "The project's value is ignored: a project can't loosen peers."
        return "The project's value is ignored until you /trust it."


def _dig(data: Any, key: str) -> Any:
    for name in key.split("."):
        data = data.get(name) if isinstance(data, dict) else None
    return data


def read_layers(cwd: str, approve: bool | None) -> Layers:
    """Raises BadSetup."""
    from legion_core.config.load import load_config  # here, in a thread, since it takes a while

    config = load_config(Path(cwd), approve=approve)
    untrusted = next((place for place in config.untrusted if place.name == ".pi"), None)
    folders = {"user": user_dir(), "project": config.project_dir or untrusted or config.root / ".pi"}
    files = {layer: folder / "teams.json" for layer, folder in folders.items()}
    data = {"default": msgspec.to_builtins(TeamsFile())} | {layer: read_json(file) for layer, file in files.items()}
    return Layers(files, data, msgspec.to_builtins(config.teams), config.project_dir is not None)


def parse(setting: Setting, text: str) -> object:
    """None, for no text, removes the key. Raises BadSetup."""
    if not text or (setting.choices and setting.choices != _SWITCH):
        return text or None
    try:
        value = msgspec.json.decode(text)
        validate({setting.key: value}, TeamsFile)
    except (msgspec.DecodeError, BadSetup):
        raise BadSetup(f"{setting.key} takes a whole number from 0 up, not {text[:20]!r}.") from None
    return value


def save(file: Path, setting: Setting, value: object) -> None:
    """Every other key is kept. Raises BadSetup."""
    if value is not None or _dig(read_json(file), setting.key) is not None:
        write_setting(file, tuple(setting.key.split(".")), value)


def shown(value: object) -> str:
    return "" if value is None else value if isinstance(value, str) else msgspec.json.encode(value).decode()
