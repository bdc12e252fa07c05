import os
from pathlib import Path

import pytest

from legion_core.workspace.network.logins import registry_logins
from legion_core.workspace.network.readers import NPM
from legion_core.workspace.network.registries import PUBLIC, find_registries

PYPI = PUBLIC[0]
NPM_PREFIX = NPM.removeprefix("https:")


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def find(home, **env):
    return find_registries({"HOME": str(home), **env}, home / "project")


def added(home, **env):
    """Less whatever this system's own settings name."""
    return set(find(home, **env).hosts) - set(find(home / "nobody").hosts)


SETTINGS = {
    ".config/pip/pip.conf": f"[global]\nproxy = http://no.test\nextra-index-url =\n  https://{PYPI}/\n  https://own.test/",
    ".npmrc": "; registry=https://no.test\n@own:registry=https://own.test/\n//no.test/:_authToken=x",
    ".config/uv/uv.toml": 'index-url = "https://own.test/simple"',
    ".config/go/env": "GOPROXY=https://own.test,direct",
    ".yarnrc": 'registry "https://own.test"',
    ".condarc": "channels:\n  - https://own.test/main\nproxy_servers:\n  http: http://no.test",
    ".m2/settings.xml": '<settings xmlns="x"><mirrors><mirror><url>https://own.test</url></mirror>'
    "<mirror><url>http://0.0.0.0/</url><blocked>true</blocked></mirror></mirrors></settings>",
    ".gradle/init.d/a.gradle": "repositories { maven {\n url = uri('https://own.test/m2') } }",
    "project/build.gradle.kts": 'maven("https://own.test")\npom { url = "https://no.test" }',
    "project/pom.xml": "<project><url>https://no.test</url><repositories><repository><url>https://own.test</url>"
    "</repository></repositories></project>",
    "project/.yarnrc.yml": "npmScopes:\n  own:\n    npmRegistryServer: https://own.test",
    "project/requirements-dev.txt": "-i https://own.test/ # https://no.test\nthing @ https://no.test/a.whl",
    "project/pyproject.toml": '[project.urls]\nsource = "https://no.test"\n[[tool.uv.index]]\nurl = "https://own.test"',
    "project/Pipfile": '[[source]]\nurl = "https://own.test"',
    "project/Gemfile": 'source "https://own.test"\ngem "a", git: "https://no.test"',
    "project/.cargo/config.toml": '[source.mirror]\nregistry = "sparse+https://own.test/"\n'
    '[registries.git]\nindex = "https://github.com/a/b"',
}


@pytest.mark.parametrize("name", SETTINGS)
def test_a_registry_is_found_in_a_tools_settings(tmp_path, name):
    put(tmp_path / name, "\ufeff" + SETTINGS[name].replace("\n", "\r\n"))
    assert added(tmp_path) == {"own.test"}


@pytest.mark.parametrize("damage", [b"\xff\x00", b"index = [[", b"npm: [", b"registries = 3", b"registry=http://[:x"])
def test_damaged_files_are_passed_over(tmp_path, damage):
    for name in SETTINGS:
        put(tmp_path / name, "").write_bytes(damage)
    os.mkfifo(tmp_path / "project/.npmrc")
    assert added(tmp_path, GOPROXY="https://own.test") == {"own.test"}
    assert set(PUBLIC) <= set(find(tmp_path).hosts)


def test_ports_and_loopback(tmp_path):
    env = {"UV_INDEX": "a=http://127.0.0.1:3141/x b=https://own.test:8443", "npm_config_registry": "http://[::1]/"}
    assert added(tmp_path, **env) == {"localhost:3141", "own.test:8443", "localhost:80"}


def test_only_a_private_registrys_variables_are_kept(tmp_path):
    put(tmp_path / "project/pyproject.toml", '[[tool.poetry.source]]\nname = "my-own"\nurl = "https://own.test"')
    put(
        tmp_path / "project/.npmrc",
        "@own:registry=https://npm.test\n//npm.test/:_authToken=${OWN_TOKEN}\n"
        f"{NPM_PREFIX}/:_authToken=${{NPM_TOKEN}}\n//no.test/:_authToken=${{OTHER_TOKEN}}",
    )
    needed = dict.fromkeys(["OWN_TOKEN", "POETRY_HTTP_BASIC_MY_OWN_PASSWORD", "CARGO_REGISTRIES_C_TOKEN"], "dummy")
    needed["PIP_INDEX_URL"] = "https://me:dummy@pip.test/simple"
    needed["CARGO_REGISTRIES_C_INDEX"] = "sparse+https://cargo.test/"
    others = ["NPM_TOKEN", "OTHER_TOKEN", "POETRY_HTTP_BASIC_PYPI_PASSWORD", "CARGO_REGISTRY_TOKEN", "UV_PUBLISH_TOKEN"]
    env = {"HOME": str(tmp_path), **needed, **dict.fromkeys(others, "dummy")}
    registries = find_registries(env, tmp_path / "project")
    assert registries.variables == set(needed)
    assert registries.mentioned - registries.variables == {"NPM_TOKEN", "OTHER_TOKEN"}
    assert registry_logins(registries, env, tmp_path / "out") == {}
    assert not (tmp_path / "out").exists()


def test_the_copies_keep_settings_and_private_logins(tmp_path):
    put(
        tmp_path / ".npmrc",
        "save-exact=true\n@own:registry=https://own.test/\n//own.test/:_authToken=private\n# old=comment\n"
        f"{NPM_PREFIX}/:_authToken=public\n_authToken=public\n//no.test/:_password=x\nproxy=http://a:b@no.test",
    )
    put(
        tmp_path / ".netrc",
        '# machine own.test\nmachine github.com login a password machine\nmachine own.test\n login me password "a #b"\n'
        f"default login a password b\nmachine {PYPI} login a password public\nmachine gitlab.com password forge",
    )
    env = {"HOME": str(tmp_path), "UV_INDEX": "https://github.com/a https://gitlab.com/api"}
    registries = find_registries(env, None)
    shell = registry_logins(registries, env, tmp_path / "out")
    npmrc = Path(shell["NPM_CONFIG_USERCONFIG"])
    assert npmrc.read_text() == "save-exact=true\n@own:registry=https://own.test/\n//own.test/:_authToken=private\n"
    assert npmrc.stat().st_mode & 0o777 == 0o600
    assert Path(shell["NETRC"]).read_text() == 'machine own.test\nlogin me\npassword "a #b"\n'
    assert registry_logins(registries, env, tmp_path / "out", [f"{tmp_path}/.npmrc"]).keys() == {"NETRC"}


def test_a_link_in_place_of_a_copy_is_not_followed(tmp_path):
    put(tmp_path / ".npmrc", "fund=false")
    thesis = put(tmp_path / "out/thesis", "work")
    (tmp_path / "out/npmrc").symlink_to(thesis)
    registry_logins(find(tmp_path), {"HOME": str(tmp_path)}, tmp_path / "out")
    assert thesis.read_text() == "work"
