import os
import subprocess

import pytest

from legion_core.git.program import LEGION, Git
from legion_core.workspace.credentials import hidden_paths, login_files, without_secrets
from legion_core.workspace.network.registries import Registries, find_registries
from legion_core.workspace.secret_values import not_in_repository, secrets_in

SECRET = "dummy-0123456789"


def put(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return str(path)


def test_logins_are_hidden_but_not_skills_or_programs(tmp_path):
    home = tmp_path.resolve() / "a [home]"
    for name in (
        ".ssh/id", ".aws/credentials", "xdg/gh/hosts.yml", ".config/google-chrome-beta/a", ".zsh_history", "one", "two",
        ".claude/.credentials.json", ".claude/skills/a/SKILL.md", ".docker/bin/docker", ".docker/contexts/a",
        ".cargo/credentials.toml", ".cargo/bin/cargo", "Library/Keychains/a", "dotfiles/netrc", ".bashrc",
    ):  # fmt: skip
        put(home / name)
    (home / ".netrc").symlink_to("dotfiles/netrc")
    env = {"HOME": str(home), "XDG_CONFIG_HOME": f"{home}/xdg", "KUBECONFIG": f"{home}/one:{home}/two"}
    env |= {"PATH": f"{home}/.docker/bin", "HISTFILE": os.devnull, "GNUPGHOME": str(home), "NETRC": ""}
    assert [os.path.relpath(path, home) for path in hidden_paths(env, Registries())] == [
        ".aws", ".cargo/credentials.toml", ".claude/.credentials.json", ".config/google-chrome-beta",
        ".docker/contexts", ".ssh", ".zsh_history", "Library/Keychains", "dotfiles/netrc", "one", "two", "xdg/gh",
    ]  # fmt: skip
    put(home / ".cargo/config.toml", 'registries.own.index = "sparse+https://own.test/"')
    assert f"{home}/.cargo/credentials.toml" not in hidden_paths(env, find_registries(env, None))


def test_variables_are_dropped_by_whole_words_and_by_value():
    dropped = (
        "GITHUB_TOKEN DB_PASSWORD AWS_SECRET_ACCESS_KEY SECRET_KEY_BASE OPENAI_API_KEY PGPASSWORD MYSQL_PWD STRIPE_KEY "
        "npm_config__authToken ORG_GRADLE_PROJECT_repoPassword SSH_AUTH_SOCK TMUX DBUS_SESSION_BUS_ADDRESS"
    )
    plain = "GIT_AUTHOR_NAME TOKENIZERS_PARALLELISM KEYBOARD PWD OLDPWD MAX_TOKENS COMPASS SSH_PUBLIC_KEY MY_TOKEN"
    kept = dict.fromkeys(plain.split(), "value")
    kept |= {"SKIP_AUTH": "1", "ORIGIN": "ssh://git@own.test:22/a", "SCOPED": "http://own.test:80/@scope"}
    env = {**kept, **dict.fromkeys(dropped.split(), "value"), "DATABASE_URL": "redis://:pw@db/0"}
    assert without_secrets(env, ["MY_TOKEN"]) == kept


def test_gits_numbered_settings_stay_whole():
    env = {"GIT_CONFIG_COUNT": "2", "GIT_CONFIG_KEY_0": "http.extraHeader", "GIT_CONFIG_KEY_1": "user.name"}
    env |= {"GIT_CONFIG_VALUE_0": f"Authorization: Bearer {SECRET}", "GIT_CONFIG_VALUE_1": "Me"}
    assert without_secrets(env, []) == {
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": "user.name",
        "GIT_CONFIG_VALUE_0": "Me",
    }


def test_secrets_in_variables(tmp_path):
    env = {"A_TOKEN": SECRET, "DB_PASSWORD": "postgres", "DB": "postgres://me:dummy%2Fpassword@localhost/shop"}
    env |= {"SSH_KEY": put(tmp_path / "key"), "TOKEN_URL": "https://own.test/token", "EDITOR": "a-rather-long-name"}
    assert secrets_in(env, []) == {SECRET, "dummy%2Fpassword", "dummy/password"}


@pytest.mark.parametrize(
    "name,text",
    [
        (".env", "\ufeffexport API_KEY=% # mine\r\nHOST=a-rather-long-name\r\nB_TOKEN=${SOME_OTHER_ONE}"),
        (".env", "A_SECRET = '%'\nB_TOKEN=\nHOST=a-rather-long-name"),
        (".gitconfig", '[remote "origin"]\n\turl = https://me:%@own.test/a\n[user]\n\tsigningkey = 0123456789ABCDEF'),
        (".netrc", "machine own.test login a-rather-long-name password %"),
        (".npmrc", "//own.test/:_authToken=%"),
        (".aws/credentials", "[default]\naws_secret_access_key = %"),
        (".config/gh/hosts.yml", "own.test:\n  oauth_token: %\n  user: a-rather-long-name"),
        (".codex/auth.json", '{"auth":{"accessToken":"%","token_uri":"https://own.test/token"}}'),
        (".m2/settings.xml", "<server><password>%</password></server>"),
        (".pgpass", "db:5432:*:me:%"),
        (".vault-token", "%\n"),
    ],
)
def test_secrets_in_files(tmp_path, name, text):
    path = put(tmp_path / name, text.replace("%", SECRET))
    assert secrets_in({}, [path]) == {SECRET}
    assert name == ".env" or path in login_files({"HOME": str(tmp_path)})


def test_an_env_file_s_keys_are_secrets_by_their_look_and_short_passwords_by_their_name(tmp_path):
    secrets = {
        "STRIPE_SK": "sk_dummy_51Hq7w2Lk9Zr4Tb8Xn",
        "SALT": "ZHVtbXkgc2FsdCA0Mg+/ab==",
        "DB_PASSWORD": "Dummy#42",
    }
    plain = {"PGPASSWORD": "postgres", "CLIENT_ID": "0123456789abcdef0123", "BUCKET": "shop-assets-eu-west-1"}
    hook = {"WEBHOOK_URL": "https://own.test/services/dummy7Kq2Lk9Zr4Tb8Xn"}
    text = "".join(f"{name}={value}\n" for name, value in (secrets | plain | hook).items())
    assert secrets_in({}, [put(tmp_path / ".env", text)]) == {*secrets.values(), "dummy7Kq2Lk9Zr4Tb8Xn"}


def test_what_is_no_text_file_is_passed_over(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "binary").write_bytes(bytes(range(256)) * 4096)
    assert secrets_in({}, [str(tmp_path / name) for name in ("pipe", "binary", "missing", ".")]) == set()


async def test_only_what_head_holds_is_no_secret(tmp_path):
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "GIT_CEILING_DIRECTORIES": str(tmp_path.parent), **LEGION}
    values = {"committed.*", "committed", "edited", "staged", "nowhere", "two\nlines"}
    put(tmp_path / "sub/edited")
    git = Git(tmp_path / "sub", env)
    assert await not_in_repository(git, values) == values
    put(tmp_path / ":a *[name]", "key = committed.*\n")
    subprocess.run("git init -q && git add . && git commit -qm a", shell=True, cwd=tmp_path, env=env, check=True)
    put(tmp_path / "sub/edited", "edited")
    put(tmp_path / "sub/new", "staged")
    await git("add", "new")
    assert await not_in_repository(git, values) == {"edited", "staged", "nowhere", "two\nlines"}
    assert await not_in_repository(None, set()) == set()
