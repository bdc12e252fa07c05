"""The variables that send a workspace's tools to the gate."""

import re
from collections.abc import Mapping

from legion_core.workspace.network.tool_settings import pip_has_proxy


def proxy_env(env: Mapping[str, str], port: int) -> dict[str, str]:
    """What to add to a workspace's variables, `env`, to send its tools to the gate for all but its own loopback."""
    url = f"http://127.0.0.1:{port}"
    direct = "localhost,.localhost,127.0.0.1,::1,0.0.0.0"
    added = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy", "npm_config_proxy", "npm_config_https_proxy"), url)
    added |= dict.fromkeys(("no_proxy", "npm_config_noproxy"), direct)
    added |= {name.upper(): value for name, value in added.items()}
    added |= dict.fromkeys(("CARGO_HTTP_PROXY", "YARN_HTTP_PROXY", "YARN_HTTPS_PROXY"), url)
    if pip_has_proxy(env):  # only then, because with a proxy setting of its own pip ignores `no_proxy`
        added["PIP_PROXY"] = url
    added |= git_setting(env, "http.proxy", url)

    java = [f"-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={port}" for scheme in ("http", "https")]
    java.append("-Dhttp.nonProxyHosts=localhost")  # Java adds the other spellings of loopback
    for name in ("GRADLE_OPTS", "MAVEN_OPTS"):
        own = re.sub(r"-Dhttps?\.proxy(User|Password)=\S*", "", env.get(name, ""))
        added[name] = " ".join([own, *java]).strip()
    added["MAVEN_OPTS"] += " -Daether.connector.http.useSystemProperties=true"  # or Maven 3.9 ignores the rest
    return added


def git_setting(env: Mapping[str, str], key: str, value: str) -> dict[str, str]:
    """What to add to `env` to give git one more setting."""
    count = env.get("GIT_CONFIG_COUNT", "")
    index = int(count) if count.isdecimal() else 0
    return {"GIT_CONFIG_COUNT": str(index + 1), f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
