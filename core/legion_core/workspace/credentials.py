"""The user's credentials: the files and variables that a workspace does not get."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from glob import escape, glob, has_magic
from pathlib import Path
from urllib.parse import unquote

from legion_core.system.files import within
from legion_core.workspace.network.registries import Registries
from legion_core.workspace.network.tool_settings import home_path, settings_files

# A path starts at the user's home, or at a variable. These variables have a usual value, which is tried as well.
_USUAL = {
    "XDG_CONFIG_HOME": (".config", "Library/Application Support"),
    "XDG_DATA_HOME": (".local/share", "Library/Application Support"),
    "XDG_STATE_HOME": (".local/state",),
    "XDG_CACHE_HOME": (".cache", "Library/Caches"),
    "AZURE_CONFIG_DIR": (".azure",),
    "CARGO_HOME": (".cargo",),
    "CLAUDE_CONFIG_DIR": (".claude",),
    "CODEX_HOME": (".codex",),
    "DOCKER_CONFIG": (".docker",),
    "GEMINI_CLI_HOME": (".",),
    "GRADLE_USER_HOME": (".gradle",),
    "HF_HOME": (".cache/huggingface",),
    "PI_CODING_AGENT_DIR": (".pi/agent",),
    "ZDOTDIR": (".",),
}
# Text files of logins, whose values are masked as well.
_LOGINS = (
    ".netrc", "$NETRC", ".authinfo", ".git-credentials", "$XDG_CONFIG_HOME/git/credentials",
    ".npmrc", "$NPM_CONFIG_USERCONFIG", "$npm_config_userconfig", ".pypirc", ".gem/credentials",
    "$XDG_DATA_HOME/gem/credentials", ".pgpass", "$PGPASSFILE", ".my.cnf", ".vault-token",
    ".aws/credentials", "$AWS_SHARED_CREDENTIALS_FILE", "$AWS_CONFIG_FILE", "$AWS_WEB_IDENTITY_TOKEN_FILE",
    ".s3cfg", ".boto", "$GOOGLE_APPLICATION_CREDENTIALS",
    "$XDG_CONFIG_HOME/gcloud/application_default_credentials.json",
    ".kube/config", "$KUBECONFIG", "$DOCKER_CONFIG/config.json", "$XDG_CONFIG_HOME/containers/auth.json",
    "$REGISTRY_AUTH_FILE", "$XDG_CONFIG_HOME/helm/registry/config.json", "$XDG_CONFIG_HOME/rclone/rclone.conf",
    "$XDG_CONFIG_HOME/gh/hosts.yml", "$GH_CONFIG_DIR/hosts.yml", "$XDG_CONFIG_HOME/hub",
    "$XDG_CONFIG_HOME/glab-cli/config.yml", "$GLAB_CONFIG_DIR/config.yml",
    ".terraformrc", ".terraform.d/credentials.tfrc.json", ".pulumi/credentials.json", ".fly/config.yml",
    ".databrickscfg", ".kaggle/kaggle.json", ".sentryclirc",
    "$HF_HOME/token", "$HF_HOME/stored_tokens", "$XDG_CACHE_HOME/huggingface/token", "$HF_TOKEN_PATH",
    "$PI_CODING_AGENT_DIR/auth.json", "$CLAUDE_CONFIG_DIR/.credentials.json", "$CODEX_HOME/auth.json",
    ".gemini/oauth_creds.json", ".gemini/.env", ".qwen/oauth_creds.json", "$XDG_DATA_HOME/opencode/auth.json",
    "$XDG_DATA_HOME/amp/secrets.json", "$XDG_CONFIG_HOME/goose/secrets.yaml", "$XDG_CONFIG_HOME/cursor/auth.json",
    ".copilot/config.json", ".aider.conf.yml",
)  # fmt: skip
# These stay in sight if their tool has a private registry.
_TOOL_LOGINS = {
    "cargo": ("$CARGO_HOME/credentials.toml", "$CARGO_HOME/credentials"),
    "poetry": ("$XDG_CONFIG_HOME/pypoetry/auth.toml", "$POETRY_CONFIG_DIR/auth.toml"),
    "uv": ("$XDG_DATA_HOME/uv/credentials/credentials.toml",),
}
# Builds need the other settings in these, so their logins are only masked.
_MIXED = ("$GRADLE_USER_HOME/gradle.properties", ".gitconfig", "$XDG_CONFIG_HOME/git/config")
_STORES = (
    # Keys and passwords
    ".ssh", ".gnupg", "$GNUPGHOME", ".password-store", "$PASSWORD_STORE_DIR", ".pki", "Library/Keychains",
    "$XDG_DATA_HOME/keyrings", "$XDG_DATA_HOME/kwalletd", "$XDG_DATA_HOME/python_keyring", "$XDG_DATA_HOME/gopass",
    "$XDG_CONFIG_HOME/op", ".op", ".1password", "$XDG_CONFIG_HOME/1Password", "$XDG_CONFIG_HOME/Bitwarden*",
    "$XDG_CONFIG_HOME/sops/age", "$SOPS_AGE_KEY_FILE", ".git-credential-cache", "$XDG_CACHE_HOME/git/credential",
    ".Xauthority", "$XAUTHORITY", ".subversion/auth",
    # Forges and clouds
    "$XDG_CONFIG_HOME/gh", "$GH_CONFIG_DIR", "$XDG_CONFIG_HOME/glab-cli", "$GLAB_CONFIG_DIR",
    ".aws", "$AZURE_CONFIG_DIR", "$XDG_CONFIG_HOME/gcloud", "$CLOUDSDK_CONFIG", ".gsutil", ".oci", ".kube",
    "$DOCKER_CONFIG", "$XDG_CONFIG_HOME/doctl", "$XDG_CONFIG_HOME/hcloud", "$XDG_CONFIG_HOME/netlify",
    "$XDG_DATA_HOME/com.vercel.cli", "$XDG_CONFIG_HOME/.wrangler/config", ".wrangler/config", ".cloudflared",
    "$XDG_CONFIG_HOME/stripe", "$XDG_CONFIG_HOME/configstore/firebase-tools.json",
    # Browsers and mail
    ".mozilla", ".thunderbird", ".librewolf", "$XDG_CONFIG_HOME/mozilla", "$XDG_CONFIG_HOME/Firefox",
    "$XDG_CONFIG_HOME/google-chrome*", "$XDG_CONFIG_HOME/Google/Chrome*", "$XDG_CONFIG_HOME/[Cc]hromium",
    "$XDG_CONFIG_HOME/BraveSoftware", "$XDG_CONFIG_HOME/microsoft-edge*", "$XDG_CONFIG_HOME/Microsoft Edge*",
    "$XDG_CONFIG_HOME/[Vv]ivaldi", "$XDG_CONFIG_HOME/opera", "$XDG_CONFIG_HOME/Arc", "$XDG_CONFIG_HOME/Slack",
    "snap/firefox", "snap/chromium", ".var/app", "Library/Safari", "Library/Cookies",
    "Library/Containers/com.apple.Safari",
    # Other agents' folders also hold programs and skills, so only their logins and transcripts go.
    ".claude.json*", "$CLAUDE_CONFIG_DIR/.claude.json*", "$CLAUDE_CONFIG_DIR/projects", "$CLAUDE_CONFIG_DIR/backups",
    "$CLAUDE_CONFIG_DIR/history.jsonl", "$CLAUDE_CONFIG_DIR/file-history", "$CLAUDE_CONFIG_DIR/shell-snapshots",
    "$CODEX_HOME/.credentials.json", "$CODEX_HOME/*sessions", "$CODEX_HOME/history.jsonl",
    "$CODEX_HOME/shell_snapshots", "$CLAUDE_CONFIG_DIR/.mcp.json",
    "$PI_CODING_AGENT_DIR/sessions", ".gemini/tmp", "$XDG_DATA_HOME/opencode/storage",
    "$XDG_DATA_HOME/opencode/opencode.db*", "$XDG_CONFIG_HOME/github-copilot",
    "$XDG_CONFIG_HOME/Code/User/globalStorage", "$XDG_CONFIG_HOME/Cursor/User/globalStorage",
    # Histories
    ".*_history", ".histfile", ".zhistory", "$HISTFILE", "$ZDOTDIR/.zsh_history", ".zsh_sessions", ".bash_sessions",
    "$XDG_DATA_HOME/fish/fish_history", "$XDG_DATA_HOME/atuin", "$XDG_STATE_HOME/*sh/history",
)  # fmt: skip

_SOCKETS = (
    "SSH_AUTH_SOCK", "SSH_AGENT_PID", "SSH_ASKPASS", "GIT_ASKPASS", "SUDO_ASKPASS", "GPG_AGENT_INFO", "KRB5CCNAME",
    "GNOME_KEYRING_CONTROL", "TMUX", "TMUX_PANE", "STY", "ZELLIJ", "ZELLIJ_SESSION_NAME", "KITTY_LISTEN_ON",
    "WEZTERM_UNIX_SOCKET", "NVIM", "NVIM_LISTEN_ADDRESS", "VSCODE_IPC_HOOK_CLI", "VSCODE_GIT_IPC_HANDLE",
    "DBUS_SESSION_BUS_ADDRESS", "DBUS_SYSTEM_BUS_ADDRESS", "DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "SWAYSOCK",
    "I3SOCK", "DOCKER_HOST", "CONTAINER_HOST",
)  # fmt: skip
# Whole words, since a variable that is dropped by mistake breaks a build. `config.secrets.looks_secret` takes
# GIT_AUTHOR_NAME for one.
SECRET_NAME = (
    r"(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|APIKEY)(_|$)|(^|_)(SECRETS|SECRETKEY|CREDENTIALS?|AUTHORIZATION)(_|$)"
    r"|(^|_)(API|ACCESS|PRIVATE|CLIENT)_KEYS?(_|$)|(^|_)(?<!PUBLIC_)(KEY|PASS|PAT|AUTH|AUTH_IDENT|COOKIE|JWT)$"
    r"|_PWD$|^(SSHPASS|BW_SESSION|OP_SESSION_.*)$"
)
_URL_PASSWORD = r"://[^\s/:]*:([^\s/\"']+)@"
_URL_TOKEN = r"https?://([\w-]{32,})@"  # forges take a token in place of the user's name
_HEADER = r"(?i)authorization[\"']?\s*[:=]\s*[\"']?(?:basic|bearer|token) +([^\s\"']+)"


def hidden_paths(env: Mapping[str, str], registries: Registries) -> list[str]:
    """The credentials that exist, by their real paths, none inside another."""
    patterns = [*_LOGINS, *_STORES]
    for tool, logins in _TOOL_LOGINS.items():
        if tool not in registries.private_tools:
            patterns += logins
    home = os.path.realpath(home_path(env))
    programs = {os.path.realpath(folder) for folder in env.get("PATH", "").split(os.pathsep) if os.path.isabs(folder)}
    found = {os.path.realpath(path) for path in existing(patterns, env)}
    # A variable may hold anything: HISTFILE=/dev/null, or GNUPGHOME=$HOME.
    found = {path for path in found if (os.path.isfile(path) or os.path.isdir(path)) and not within(home, path)}
    parts = {part for path in found for part in _sparing(path, programs)}
    return sorted(path for path in parts if not any(within(path, other) for other in parts - {path}))


def login_files(env: Mapping[str, str]) -> list[str]:
    """The user's text files that hold logins, hidden or not."""
    tools = [pattern for logins in _TOOL_LOGINS.values() for pattern in logins]
    paths = {*existing([*_LOGINS, *tools, *_MIXED], env), *settings_files(env)}
    return sorted(filter(os.path.isfile, paths))


def login_folders(env: Mapping[str, str]) -> set[str]:
    """The folders of which one changes when a credential appears, or is replaced."""
    tools = [pattern for logins in _TOOL_LOGINS.values() for pattern in logins]
    folders = set()
    for path in _places([*_LOGINS, *_STORES, *tools], env):
        while not os.path.isdir(path := os.path.dirname(path)) and path:
            pass
        folders.add(path)
    return folders


def without_secrets(env: Mapping[str, str], keep: Iterable[str]) -> dict[str, str]:
    """`env` less what looks secret, and less the ways to the user's agents and terminals, but for `keep`."""
    keep = set(keep)
    kept = {name: value for name, value in env.items() if name in keep or not _is_private(name, value)}
    # Git refuses to run if one of its numbered settings is missing, so the rest close ranks.
    settings = []
    for index in range(len(env)):
        key = kept.pop(f"GIT_CONFIG_KEY_{index}", None)
        value = kept.pop(f"GIT_CONFIG_VALUE_{index}", None)
        count = env.get("GIT_CONFIG_COUNT", "")
        if key is not None and value is not None and count.isdecimal() and index < int(count):
            settings.append((key, value))
    for index, (key, value) in enumerate(settings):
        kept[f"GIT_CONFIG_KEY_{index}"] = key
        kept[f"GIT_CONFIG_VALUE_{index}"] = value
    if "GIT_CONFIG_COUNT" in kept:
        kept["GIT_CONFIG_COUNT"] = str(len(settings))
    return kept


def existing(patterns: Iterable[str], env: Mapping[str, str]) -> Iterator[str]:
    for place in _places(patterns, env):
        if has_magic(place) or os.access(place, os.F_OK, follow_symlinks=False):  # `glob` is slow to find nothing
            yield from glob(place)


def folder_of(pattern: str, env: Mapping[str, str]) -> str:
    """Where a program would make it."""
    if not pattern.startswith("$"):
        return str(home_path(env) / pattern)
    variable, _, rest = pattern[1:].partition("/")
    return str(home_path(env) / (env.get(variable) or _USUAL[variable][0]).removeprefix("~/") / rest)


def _places(patterns: Iterable[str], env: Mapping[str, str]) -> Iterator[str]:
    """As absolute globs."""
    home = str(home_path(env))
    for pattern in patterns:
        starts = ["."]
        if pattern.startswith("$"):
            variable, _, pattern = pattern[1:].partition("/")
            starts = [*env.get(variable, "").split(os.pathsep), *_USUAL.get(variable, ())]  # KUBECONFIG is a list
        for start in filter(None, starts):
            yield _as_glob(home, start, pattern)


@cache
def _as_glob(home: str, start: str, pattern: str) -> str:
    """Hundreds are looked for again every few seconds."""
    folder = escape(str(Path(home, start.removeprefix("~/"))))
    return os.path.join(folder, pattern) if pattern else folder


def _sparing(path: str, programs: set[str]) -> Iterator[str]:
    """`path`, or if a folder of programs lies in it, everything else that it holds."""
    if not any(within(folder, path) for folder in programs):
        yield path
    elif path not in programs:
        for child in glob(f"{escape(path)}/*", include_hidden=True):
            if not os.path.islink(child) and (os.path.isfile(child) or os.path.isdir(child)):
                yield from _sparing(child, programs)


def as_words(name: str) -> str:
    """`npmAuthToken` or `client-key`, as a variable would spell it."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", name).upper()


def _is_private(name: str, value: str) -> bool:
    if name in _SOCKETS or any(logins_in(value)):
        return True
    is_switch = value.lower() in ("", "0", "1", "true", "false")
    return not is_switch and bool(re.search(SECRET_NAME, as_words(name)))


def logins_in(text: str) -> Iterator[str]:
    for pattern in (_URL_PASSWORD, _URL_TOKEN, _HEADER):
        for login in re.findall(pattern, text):
            yield login
            yield unquote(login)
