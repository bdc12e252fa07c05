"""What the first-run dialog offers and saves."""

from contextlib import suppress
from itertools import chain, count
from urllib.parse import urlsplit

from legion_core.config.fields import address_problem
from legion_core.config.files import Json, convert, editing, read_json
from legion_core.config.paths import user_dir
from legion_core.config.providers import BUILTINS, Builtin
from legion_core.protocol.errors import BadSetup
from legion_core.protocol.messages import Level

HOSTED: tuple[Builtin, ...] = tuple(provider for provider in BUILTINS.values() if provider.variable)


def save_key(provider: str, key: str) -> None:
    """Store a key in `auth.json`, which only the user can read."""
    key = key.strip()
    if not key or not key.isprintable() or not key.isascii() or " " in key:
        raise BadSetup("A key is one word of plain letters, digits and signs. Paste it again.")
    literal = key.replace("$", "$$")
    with editing(user_dir() / "auth.json", private=True) as logins:
        earlier = logins.get(provider)
        kept = earlier if isinstance(earlier, dict) and earlier.get("type") == "api_key" else {}
        logins[provider] = kept | {"type": "api_key", "key": "$" + literal if literal.startswith("!") else literal}


def save_local_server(base_url: str, model_id: str) -> str:
    """Add a model of an OpenAI-compatible server to `models.json`. Returns its name, as `provider/id`."""
    base_url = server_url(base_url)
    file = user_dir() / "models.json"
    if not (model_id := model_id.strip()):
        raise BadSetup("Give the id of a model that the server has.")
    with editing(file) as data:
        providers = data["providers"] = convert(data.get("providers", {}), dict[str, Json], file, "providers")
        same = (name for name, entry in providers.items() if str(entry.get("baseUrl")).rstrip("/") == base_url)
        free = (name for name in chain(["local"], (f"local-{number}" for number in count(2))) if name not in providers)
        name = next(same, None) or next(free)
        # Pi offers a model only if its provider has a key, so there is a dummy one.
        entry = providers.setdefault(name, {"baseUrl": base_url, "api": "openai-completions", "apiKey": "none"})
        if not any(model.get("id") == model_id for model in entry.setdefault("models", [])):
            entry["models"].append({"id": model_id})
    return f"{name}/{model_id}"


def save_default_model(name: str, level: Level | None = None) -> None:
    """Make `provider/id` the model that new sessions start with."""
    provider, _, model_id = name.partition("/")
    if not provider or not model_id:
        raise BadSetup(f"A model is named provider/id, not {name!r}.")
    with editing(user_dir() / "settings.json") as settings:
        settings.update(defaultProvider=provider, defaultModel=model_id)
        if level:
            settings["defaultThinkingLevel"] = level


def adopt_model(name: str) -> bool:
    """Makes it the default, unless the user has chosen one or their settings cannot be saved."""
    with suppress(BadSetup):
        if not {"defaultModel", "defaultProvider"} & read_json(user_dir() / "settings.json").keys():
            save_default_model(name)
            return True
    return False


def server_url(typed: str) -> str:
    """`localhost:8080` as `http://localhost:8080/v1`."""
    url = typed.strip() if "://" in typed else f"http://{typed.strip()}"
    url = url.rstrip("/").removesuffix("/chat/completions")
    if address_problem(url) or " " in url:
        raise BadSetup(f"{typed!r} is not a server's address, such as http://localhost:8080/v1")
    return url if urlsplit(url).path else f"{url}/v1"
