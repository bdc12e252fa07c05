"""Which model a child gets."""

import re

from msgspec import Struct

from legion_core.config.guests import ACP, guest_of
from legion_core.config.load import Config
from legion_core.config.model import Model, split_level
from legion_core.config.role import Role
from legion_core.config.teams import Preset
from legion_core.protocol.errors import Refusal
from legion_core.protocol.messages import Level

INHERIT = "inherit"


class Choice(Struct):
    model: Model
    thinking: Level | None
    fallbacks: list[Model]
    notes: list[str]  # for the launch result


def choose_model(
    config: Config, role: Role, asked: str | None, parent: tuple[str, Level | None], preset: Preset | None
) -> Choice:
    """`asked` is the launch call's model; `parent` is the parent's model, as `provider/id`, and its level."""
    parent_name, parent_level = parent
    settings = config.settings.subagents
    notes = []
    if role.command:
        name = _guests_model(role, asked)
        level = None
    elif preset:
        listed_as = next((one for one in (role.name, *role.aliases) if one.lower() in preset.agents), "")
        name, level = preset.target(listed_as)
        level = level or parent_level
        if asked and split_level(asked) not in ((name, None), (name, level)):
            notes.append(f"The preset {preset.name} gives {role.name} the model {name}, which overrode {asked}.")
    else:
        name, level = split_level(asked or role.model or settings.default_model or INHERIT)
        stated = (level, role.thinking) if asked or role.model else (role.thinking, level)
        level = next(filter(None, (*stated, settings.default_thinking, parent_level)), None)
        if name.lower() == INHERIT:
            name = parent_name
        elif not asked and role.model and role.model_from_card and "/" not in name and not config.models.matches(name):
            notes.append(f"No usable model matches {name!r} in the card of {role.name}, so it has its parent's.")
            name = parent_name

    model = config.models.find(name)
    check_scope(config, role.name, model, parent_name)
    if model.reasoning is False and level not in (None, "off"):
        level = "off"

    fallbacks: list[Model] = []
    for written in () if preset else role.fallback_models:  # a preset holds even when its model is failing
        name = split_level(written)[0]
        try:
            fallback = config.models.find(parent_name if name.lower() == INHERIT else name)
            check_scope(config, role.name, fallback, parent_name)
        except Refusal:
            notes.append(f"The fallback model {written} can't be used, and was left out.")
        else:
            if fallback not in (model, *fallbacks):
                fallbacks.append(fallback)
    return Choice(model, level, fallbacks, notes)


def _guests_model(role: Role, asked: str | None) -> str:
    """A model that such a role names is one of that agent's own."""
    own = asked or role.model or INHERIT
    agent = f"{ACP}/{guest_of(role).name}"
    if own.startswith(f"{ACP}/"):
        return own
    return agent if own.lower() == INHERIT else f"{agent}/{own}"


def check_scope(config: Config, role: str, model: Model, parent: str) -> None:
    """Refuses a model that `subagents.modelScope` doesn't allow to `role`."""
    scope = config.settings.subagents.model_scope
    rules = [(scope.enforce, scope.allow, "modelScope")] + [
        (scope.enforce if own.enforce is None else own.enforce, own.allow, f"modelScope.agents.{name}")
        for name, own in scope.agents.items()
        if name.lower() == role.lower()
    ]
    for enforced, allow, key in rules:
        globs = [parent if glob in (INHERIT, "scoped") else split_level(glob)[0] for glob in allow]
        if enforced and allow and not any(_matches(glob, model.name) for glob in globs):
            message = f"{model.name} is outside subagents.{key}, which allows: {', '.join(globs)}."
            raise Refusal("MODEL_NOT_FOUND", message)


def _matches(glob: str, name: str) -> bool:
    """Only `*` is special: models' ids hold brackets and dots."""
    return bool(re.fullmatch(".*".join(map(re.escape, glob.split("*"))), name, re.IGNORECASE))
