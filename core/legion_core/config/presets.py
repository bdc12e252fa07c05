"""Picking a model preset, and remembering the choice for the next session."""

from pathlib import Path

from msgspec.structs import replace

from legion_core.config.choice import check_scope
from legion_core.config.files import read_json
from legion_core.config.load import Config
from legion_core.config.model import Model
from legion_core.config.notes import Notes
from legion_core.config.paths import user_dir
from legion_core.config.settings import write_setting
from legion_core.config.teams import NORMAL, Preset, load_teams
from legion_core.protocol.errors import BadSetup, Refusal

PROBE_SECONDS = 5


def reread_presets(config: Config) -> list[str]:
    """Take up edits to the presets, and to nothing else. Returns warnings."""
    notes = Notes()
    fresh = load_teams(user_dir() / "teams.json", config.project_dir and config.project_dir / "teams.json", notes)
    notes.raise_errors()
    config.teams = replace(config.teams, presets=fresh.presets)
    return notes.warnings


def find_preset(config: Config, name: str) -> Preset | None:
    """The preset of this name, in any case; None for `normal`."""
    presets: dict[str, Preset | None] = {**config.teams.presets, NORMAL: None}
    for known, preset in presets.items():
        if known.lower() == name.strip().lower():
            return preset
    raise Refusal("NOT_FOUND", f"No preset in teams.json is named {name!r}. The presets are: {', '.join(presets)}.")


def validate_preset(config: Config, preset: Preset) -> list[str]:
    """Refuses a preset that has an unusable model. Returns what the user should know about one that passes."""
    notes = []
    for role in ("", *preset.agents):
        name, level = preset.target(role)
        try:
            model = config.models.find(name)
            check_scope(config, role, model, parent=model.name)  # whether `inherit` allows it is known only at a launch
        except Refusal as refusal:
            raise Refusal(refusal.code, f"The preset {preset.name} can't be used. {refusal.message}") from None
        if model.reasoning is False and level not in (None, "off"):
            notes.append(f"{model.name} doesn't think, so its level is off, not {level}.")
    return list(dict.fromkeys(notes))


async def check_preset(config: Config, preset: Preset) -> list[str]:
    """As `validate_preset`. It also refuses one whose `localllm-*` provider's server is down, or rejects the key."""
    notes = validate_preset(config, preset)
    models = (config.models.find(preset.target(role)[0]) for role in ("", *preset.agents))
    for model in {model.base_url: model for model in models if model.provider.startswith("localllm-")}.values():
        if problem := await _probe(config, model):
            raise Refusal("MODEL_NOT_FOUND", f"The preset {preset.name} can't be used: {model.provider} {problem}.")
    return notes


async def _probe(config: Config, model: Model) -> str | None:
    import aiohttp

    credentials = await config.models.credentials(model)
    headers = ({"Authorization": f"Bearer {credentials.key}"} if credentials.key else {}) | credentials.headers
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(PROBE_SECONDS)) as session,
            session.get(f"{model.base_url}/models", headers=headers, allow_redirects=False) as response,
        ):
            failed = response.status in (401, 403) or response.status >= 500
            return f"answers {response.status} {response.reason}" if failed else None
    except (aiohttp.ClientError, TimeoutError):
        return f"doesn't answer at {model.base_url}"


def read_default_preset() -> str | None:
    name = read_json(_state_file()).get("team")
    return name if isinstance(name, str) else None


def save_default_preset(name: str) -> None:
    try:
        read_json(_state_file())
    except BadSetup:
        _state_file().unlink()  # it holds only this choice, and nobody edits it
    write_setting(_state_file(), ("team",), name)


def clear_default_preset() -> None:
    try:
        _state_file().unlink(missing_ok=True)
    except OSError as error:
        raise BadSetup(f"Cannot remove {_state_file()}: {error.strerror}") from None


async def restore_preset(config: Config, *, clear: bool = True) -> tuple[Preset | None, list[str]]:
    """The saved default for a new session, and warnings. One that no longer works is cleared, or else ignored."""
    try:
        preset = find_preset(config, read_default_preset() or NORMAL)
        return preset, await check_preset(config, preset) if preset else []
    except Refusal as refusal:
        if not clear:
            return None, []
        clear_default_preset()
        return None, [f"The saved preset was cleared. {refusal.message}"]


def _state_file() -> Path:
    return user_dir() / "teams-state.json"
