"""Commands about the set-up. They need no session."""

import os
from argparse import Namespace
from pathlib import Path
from textwrap import shorten

from legion_core.config.load import Config, load_config
from legion_core.protocol.errors import BadSetup
from legion_tui.cli.grammar import Run
from legion_tui.cli.options import working_directory
from legion_tui.cli.output import complain, say, say_json, say_table

DESCRIPTION = 80  # characters in a table


def _project(arguments: Namespace) -> Path:
    if arguments.approve:
        from legion_core.engine.guard import refuse_agents

        refuse_agents(os.getpid(), "Trust")
    return working_directory()


def _config(arguments: Namespace) -> Config:
    config = load_config(_project(arguments), approve=arguments.approve)
    for warning in config.warnings:
        complain(f"warning: {warning}")
    if config.untrusted and arguments.approve is None:
        complain("warning: This project is not trusted, so its own configuration is ignored. --approve includes it.")
    return config


def agents(arguments: Namespace) -> None:
    roles = sorted(_config(arguments).roles.offered(), key=lambda role: role.name.lower())
    if not arguments.json:
        rows = [
            (role.name, role.source, role.model or "inherit", shorten(role.description, DESCRIPTION)) for role in roles
        ]
        return say_table(rows, "No role is on offer.")
    return say_json(
        [
            {key: getattr(role, key) for key in ("name", "description", "model", "thinking", "source", "path")}
            | {"tools": [name for name in (*role.tools, *role.other_tools) if name not in role.dropped_tools]}
            for role in roles
        ]
    )


def models(arguments: Namespace) -> None:
    config = _config(arguments)
    catalog = config.models
    if catalog.servers():
        import asyncio

        from legion_core.engine.served import discover_models

        asyncio.run(discover_models(config))
    try:
        default = catalog.default()
    except BadSetup as error:  # the list is how one finds a better default
        complain(f"warning: {error}")
        default = None
    listed = []
    rows = []
    for model in catalog.usable():
        chosen = bool(default and default[0].name == model.name)
        window = model.context_window
        price = model.price
        names = {"name": model.name, "provider": model.provider, "id": model.id, "api": model.api}
        listed.append(names | {"default": chosen, "contextWindow": window, "cost": price})
        context = f"{window // 1000}k context" if window else ""
        cost = f"${price.input:g} in, ${price.output:g} out" if price else ""
        rows.append((model.name + " (default)" * chosen, model.api, context, cost))
    if arguments.json:
        say_json(listed)
    else:
        say_table(rows, "No model is configured. `legion doctor models` says how to get one.")


def doctor(arguments: Namespace) -> int:
    import asyncio

    from legion_core.engine import alone

    sections, text, fatal = asyncio.run(alone.doctor(_project(arguments), arguments.approve, arguments.section))
    say_json(sections) if arguments.json else say(text)
    return BadSetup.exit_code if fatal else 0


RUN: dict[str, Run] = {"agents": agents, "models": models, "doctor": doctor}
