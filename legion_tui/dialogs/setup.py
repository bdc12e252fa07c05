"""The first run: getting a model, by a key, a ChatGPT plan or a local server."""

from collections.abc import Callable
from functools import partial

from legion_core.config import setup
from legion_core.config.guests import ACP, KNOWN
from legion_core.config.providers import BUILTINS, Builtin, address_in_environment
from legion_core.protocol.commands import Reload, SetModel
from legion_core.protocol.errors import BadSetup
from legion_tui.dialogs.dialog import Dialog
from legion_tui.dialogs.field import Field
from legion_tui.dialogs.picker import Picker
from legion_tui.render.menu import Item
from legion_tui.widgets.host import Host
from legion_tui.widgets.line_input import LineInput

CHATGPT = "Continue with ChatGPT"
_LOCAL = "A local server"
_OLLAMA = "Ollama"
_GUEST = "Another agent"
_DEMO = "Just looking"


def choose_provider(app: Host, note: Callable[[str], object], at: str = "") -> None:
    hosted = {provider.label: provider for provider in setup.HOSTED}
    items = [Item(label, f"a key, or ${provider.variable}") for label, provider in hosted.items()]
    items[3:3] = [
        Item(CHATGPT, "use your Plus or Pro plan"),
        Item(_GUEST, "Codex, Claude Code, OpenCode…"),
        Item(_OLLAMA, "on this machine, with no key"),
        Item(_LOCAL, "llama.cpp, vLLM, LM Studio…"),
        Item(_DEMO, "the demo needs no key"),
    ]

    def chosen(label: str) -> Dialog | None:
        if label == _DEMO:
            note("Quit with ctrl+q and run `legion demo`. When you have a key, `/model` sets it up.")
            return None
        if label == _GUEST:
            return _ask_guest(app)
        if label == _LOCAL:
            return _ask_server(app)
        if label == CHATGPT:
            from legion_tui.dialogs.login import LoginDialog

            return LoginDialog()
        if label == _OLLAMA:
            address = address_in_environment("ollama", {}) or BUILTINS["ollama"].base_url
            app.spawn(partial(_ask_served, app, address, lambda model: f"ollama/{model}"))
            return None
        return _ask_key(app, hosted[label])

    app.push_screen(Picker("Set up a model", items, chosen, at, text="Where should Legion's agents get their model?"))


def _ask_key(app: Host, provider: Builtin) -> Dialog:
    def save(key: str) -> Dialog:
        setup.save_key(provider.id, key)
        return _ask_model(app, provider)

    name = provider.label
    text = f"Paste your API key. It is kept in auth.json, which only you can read, and is sent only to {name}."
    return Field(f"{name} key", text, save, LineInput(secret=True))


def _ask_model(app: Host, provider: Builtin) -> Dialog:
    def save(model: str) -> None:
        if not model:
            raise BadSetup("Give the id of a model.")
        _use(app, f"{provider.id}/{model}")

    others = f" Others are {', '.join(provider.models[1:])}." if provider.models[1:] else ""
    text = f"Any of its ids will do.{others}"
    return Field(f"{provider.label} model", text, save, LineInput(placeholder=provider.default_model or ""))


def _ask_guest(app: Host) -> Dialog:
    guests = {guest.title: guest for guest in KNOWN}

    def save(title: str) -> None:
        guest = guests[title]
        if not guest.is_installed:
            raise BadSetup(guest.missing)
        _use(app, f"{ACP}/{guest.name}")

    items = [Item(title, "installed" if guest.is_installed else "not installed") for title, guest in guests.items()]
    return Picker(_GUEST, items, save, text="Legion runs its program, which you have signed in to.")


def _ask_server(app: Host) -> Dialog:
    def ask_model(typed: str) -> None:
        address = setup.server_url(typed)
        app.spawn(partial(_ask_served, app, address, partial(setup.save_local_server, address)))

    text = "The address of a server that speaks OpenAI's API."
    return Field(_LOCAL, text, ask_model, LineInput(placeholder="http://localhost:8080/v1"))


async def _ask_served(app: Host, address: str, named: Callable[[str], str]) -> None:
    """`named` gives the whole name of one of the server's models."""
    from legion_core.engine.served import models_at

    def save(model: str) -> None:
        _use(app, named(model))

    if models := await models_at(address):
        app.push_screen(Picker("Its model", [Item(model) for model in models], save, text=f"{address} has these."))
    else:
        app.push_screen(Field("Its model", f"{address} lists no models. Is it running? Or give a model's id.", save))


def _use(app: Host, model: str) -> None:
    setup.save_default_model(model)
    app.do(Reload(), lambda _: app.do(SetModel(model)))
