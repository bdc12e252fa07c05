"""What has been set up for Claude Code: its folders, its plugins and its MCP servers."""

import os
from pathlib import Path
from typing import Any, TypeVar

from msgspec import UNSET, Struct

from legion_core.config.fields import Section
from legion_core.config.files import read_json
from legion_core.config.mcp import Declared, declared_in
from legion_core.config.notes import Notes
from legion_core.config.paths import claude_dir, claude_state_file
from legion_core.config.permissions import SettingsFile
from legion_core.config.validation import validate

S = TypeVar("S", bound=Struct)


class _Settings(Section, frozen=True):
    enabled_plugins: dict[str, Any] = {}
    disabled_mcpjson_servers: tuple[str, ...] = ()


class _Scope(Section, frozen=True):
    """What `.claude.json` holds for the user, and again for each project."""

    mcp_servers: dict[str, Any] = {}
    disabled_mcp_servers: tuple[str, ...] = ()
    disabled_mcpjson_servers: tuple[str, ...] = ()
    projects: dict[str, Any] = {}


class _Install(Section, frozen=True):
    install_path: str
    project_path: str | None = None


class _Installed(Section, frozen=True):
    plugins: dict[str, _Install | tuple[_Install, ...]] = {}


class ClaudeCode:
    """Claude Code's set-up for one project. A file that can't be read is named, and counts as empty."""

    def __init__(self, project_folders: list[Path], settings_files: list[SettingsFile], notes: Notes) -> None:
        self._folders = [os.path.realpath(folder) for folder in project_folders]
        self._notes = notes
        self._settings = [self._read(file.path, _Settings, file.data) for file in settings_files]

    def plugins(self) -> dict[str, Path]:
        """The folders of the enabled ones, by name."""
        switches = {name: on for settings in self._settings for name, on in settings.enabled_plugins.items()}
        record = claude_dir() / "plugins/installed_plugins.json"
        installed = self._read(record, _Installed).plugins
        found = {}
        for name in installed | switches:
            installs = installed.get(name, ())
            installs = installs if isinstance(installs, tuple) else (installs,)
            places = (one.install_path for one in installs if one.project_path in (None, *self._folders))
            place = next(filter(os.path.isdir, places), None)
            if place and switches.get(name):
                found[name.partition("@")[0]] = Path(place)
            elif place or switches.get(name):
                reason = "it is not enabled in Claude Code's settings" if place else "it is not installed"
                self._notes.unused[f"the plugin {name}"] = reason
        return found

    def servers(self, plugins: dict[str, Path], project_files: list[Path]) -> list[Declared]:
        """In rising precedence: plugins', the user's, the project's, and the user's for this project."""
        state = claude_state_file()
        user = self._read(state, _Scope)
        folder = next((folder for folder in self._folders if folder in user.projects), "")
        local = self._read(state, _Scope, user.projects.get(folder, {}))
        variables = {"CLAUDE_PROJECT_DIR": self._folders[-1]}
        rejected = {name for settings in self._settings for name in settings.disabled_mcpjson_servers}
        rejected.update(local.disabled_mcpjson_servers)

        def in_file(file: Path, **more: str) -> Declared:
            return Declared(file, declared_in(file, self._notes), variables | more)

        found = [in_file(place / ".mcp.json", CLAUDE_PLUGIN_ROOT=str(place)) for place in plugins.values()]
        found += [in_file(Path.home() / ".mcp.json"), in_file(claude_dir() / ".mcp.json")]
        found.append(Declared(state, user.mcp_servers, variables))
        found += [self._without(in_file(file), rejected) for file in reversed(project_files)]
        found.append(Declared(state, local.mcp_servers, variables))
        return [self._without(declared, set(local.disabled_mcp_servers)) for declared in found]

    def _without(self, declared: Declared, switched_off: set[str]) -> Declared:
        for name in switched_off & declared.servers.keys():
            del declared.servers[name]
            self._notes.unused[f"the MCP server {name}"] = "it is switched off in Claude Code"
        return declared

    def _read(self, file: Path, kind: type[S], part: object = UNSET) -> S:
        """All of a file, or a `part` of it that has been read already."""
        with self._notes.skipping(file, "a file of Claude Code's"):
            return validate(read_json(file) if part is UNSET else part, kind, file).value
        return kind()
