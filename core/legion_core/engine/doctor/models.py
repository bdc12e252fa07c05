"""Checks that the root and every role have a model. No model is called."""

import asyncio
from contextlib import aclosing
from importlib.metadata import PackageNotFoundError, distribution
from urllib.parse import urlsplit

from legion_core.backends.pi_setup import INSTALL_PI
from legion_core.config import chatgpt, presets
from legion_core.config.choice import choose_model
from legion_core.config.clouds import CLOUDS
from legion_core.config.guests import ACP
from legion_core.config.model import WIRE_APIS, Model
from legion_core.config.paths import user_dir
from legion_core.config.teams import Preset
from legion_core.engine.doctor.findings import Section, Subject, edit
from legion_core.engine.served import discover_models
from legion_core.llm.discovery import NO_TOOLS
from legion_core.llm.gateway import Gateway
from legion_core.llm.prices import ASSUMED, UNLISTED
from legion_core.protocol.describe import names
from legion_core.protocol.errors import Refusal
from legion_core.system.programs import which

_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")
_NO_SUBSCRIPTIONS = ("anthropic", "google-gemini-cli", "google-antigravity")
_PORTS = {"http": 80, "https": 443}
_WAYS_IN = """\
export ANTHROPIC_API_KEY=...   # or OPENAI_API_KEY, GEMINI_API_KEY, OPENROUTER_API_KEY, ...
legion --model ollama/MODEL    # a local server
legion login                   # a ChatGPT plan
legion --agent codex           # or claude, gemini, opencode: an agent that you have signed in to
legion demo                    # needs no model"""


async def models(subject: Subject, section: Section) -> None:
    config = subject.config
    await discover_models(config)
    section.say(f"Usable: {names(model.name for model in config.models.usable())}")
    root = _root_model(subject, section)
    preset = _preset(subject, section)
    if root is None:
        return
    section.say(f"The root's model: {root.name}")
    in_use = {root.name: root}
    for role in config.roles.offered():
        try:
            choice = choose_model(config, role, None, (root.name, None), preset)
        except Refusal as refusal:
            own_card = role.command or (role.model and role.model_from_card)
            fix = edit(role.path if own_card else user_dir() / "settings.json")
            section.flag(f"The role {role.name} cannot be launched. {refusal.message}", fix)
            continue
        in_use[choice.model.name] = choice.model
        for note in choice.notes:
            section.flag(f"The role {role.name}: {note}", edit(role.path))
    in_use = {name: model for name, model in in_use.items() if model.api != ACP}  # those have logins of their own
    for model in {model.provider: model for model in reversed(in_use.values())}.values():
        await _reach(model, section, needed=model.name == root.name)
        _account(model, config.models.has_key(model), section, needed=model.name == root.name)
    async with aclosing(Gateway(config.settings.retry, config.models.credentials)) as gateway:
        for model in in_use.values():
            if model.api in WIRE_APIS:
                await _describe(gateway, model, section)


async def _describe(gateway: Gateway, model: Model, section: Section) -> None:
    """What Legion would have to assume about it."""
    if await gateway.prices.price(model, 0) is ASSUMED:
        section.flag(UNLISTED.format(model=model.name), edit(user_dir() / "models.json"))
    if await gateway.prices.hosting.is_hosted(model):
        return
    served = await gateway.discovery.served(model)
    if served.window:
        section.say(f"{model.name} is loaded with a context of {served.window:,} tokens.")
    if served.window and (model.context_window or 0) > served.window:
        text = f"The contextWindow of {model.name} is more than its server has. Remove it, or load the model with more."
        section.flag(text, edit(user_dir() / "models.json"))
    if not served.takes_tools:
        section.flag(NO_TOOLS.format(model=model.name))


def _account(model: Model, has_key: bool, section: Section, *, needed: bool) -> None:
    if model.account == chatgpt.PROVIDER:
        section.say(f"Signed in with ChatGPT as {chatgpt.read_sign_in().email}. Manage usage at {chatgpt.USAGE_PAGE}")
    elif model.account and not has_key:
        cloud = CLOUDS[model.account]
        try:
            distribution(cloud.library)
        except PackageNotFoundError:
            text = f"{model.provider} needs {cloud.library} to sign in, or else a key in {cloud.key_variable}."
            section.flag(text, f"pip install '.[{cloud.extra}]'", fatal=needed)


def _root_model(subject: Subject, section: Section) -> Model | None:
    catalog = subject.config.models
    chosen = subject.supervisor and subject.supervisor.tree.root.model
    try:
        if chosen:
            return catalog.find(chosen)
        if default := catalog.default():
            return default[0]
        why = " ".join(["No model is configured.", *catalog.missing_keys()])
        section.flag(f"{why} Any of these gives you one:", _WAYS_IN, fatal=True)
    except Refusal as refusal:
        section.flag(refusal.message, edit(user_dir() / "settings.json"), fatal=True)
    return None


def _preset(subject: Subject, section: Section) -> Preset | None:
    try:
        if subject.supervisor:
            preset = subject.supervisor.preset
        else:
            preset = presets.find_preset(subject.config, presets.read_default_preset() or "normal")
        if preset:
            presets.validate_preset(subject.config, preset)
            section.say(f"Preset: {preset.name}")
    except Refusal as refusal:
        section.flag(refusal.message, edit(user_dir() / "teams.json"))
        return None
    return preset


async def _reach(model: Model, section: Section, *, needed: bool) -> None:
    if model.api not in WIRE_APIS:
        if model.provider in _NO_SUBSCRIPTIONS:
            section.say(f"{model.name} runs through Pi. Its maker forbids third parties to use a subscription's login.")
        if not which("pi"):
            section.flag(f"Only Pi can reach {model.name}, and `pi` is not on PATH.", INSTALL_PI, fatal=needed)
        return
    try:
        url = urlsplit(model.base_url)
        if url.hostname in _THIS_MACHINE:
            async with asyncio.timeout(2):
                _, writer = await asyncio.open_connection(url.hostname, url.port or _PORTS[url.scheme])
            writer.close()
    except (OSError, ValueError):
        address = model.base_url.partition("//")[2].partition("/")[0].rpartition("@")[2]
        text = f"Nothing answers at {address}, the server of {model.provider}. Start it, or correct its baseUrl."
        section.flag(text, edit(user_dir() / "models.json"))
