"""How a tool is described to a model, how its arguments are checked, and what it answers."""

from contextlib import suppress
from functools import cache
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from legion_core.protocol.errors import Refusal
from legion_core.protocol.messages import Image, Text, ToolCall
from legion_core.protocol.schemas import as_typed

# What one file or shell call may do. Only an agent in the user's checkout can be given "git" or "outside".
Access = Literal[
    "confined",
    "git",  # confined, but `.git` can be written, except for what would let a later git run code
    "outside",  # the user's own rights and environment, less providers' keys
    "read_only",  # confined, and nothing in the checkout or the worktree can be changed
]

# How far a tool goes that is no file or shell tool: it keeps to the session, or reads or changes what is beyond it.
Reach = Literal["session", "reads", "changes"]


class Permit(Struct):
    """A call on its way through the features, each of which may amend this."""

    call: ToolCall  # as it will run
    alias: str  # the path that its agent knows its workspace by, besides the real one
    access: Access = "confined"
    question: str = ""  # why a hook wants the user asked
    approved: bool = False  # by a hook, so that ask mode need not show it
    notes: tuple[str, ...] = ()  # from a hook, to follow its result


class Arguments(Struct, rename="camel", kw_only=True):
    """A tool's parameters. Describe one to the model with `Annotated[T, Meta(description=...)]`."""


A = TypeVar("A", bound=Arguments)


class ToolSpec(Struct, frozen=True):
    name: str
    description: str
    parameters: dict[str, Any]


class ToolResult(Struct):
    content: list[Text | Image]
    is_error: bool = False
    details: dict[str, Any] | None = None


def answer(text: str, **details: Any) -> ToolResult:
    return ToolResult([Text(text)], details=details or None)


def failure(why: Refusal | str) -> ToolResult:
    details = {"refusal": why.code} if isinstance(why, Refusal) else None
    return ToolResult([Text(str(why))], is_error=True, details=details)


def parse_arguments(shape: type[A], arguments: dict[str, Any]) -> A:
    """Models send null for what they mean to leave out, and other values as strings; both are taken as meant."""
    given = {name: value for name, value in arguments.items() if value is not None}
    with suppress(msgspec.ValidationError):  # most calls need no mending
        return msgspec.convert(given, shape)
    schema = schema_of(shape)
    try:
        return msgspec.convert(as_typed(given, schema, schema), shape, strict=False)
    except msgspec.ValidationError as error:
        wanted = msgspec.json.encode(schema).decode()
        raise Refusal("INVALID_PARAMS", f"{error}. The parameters are: {wanted}") from None


@cache
def schema_of(shape: type[Arguments]) -> dict[str, Any]:
    """The smallest JSON Schema that every provider accepts: each request pays for its bytes."""
    (schema,), definitions = msgspec.json.schema_components([shape], ref_template="{name}")
    return _slim(schema, definitions)


def _slim(schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    slim = {key: value for key, value in schema.items() if key in ("type", "description", "enum", "required") and value}
    if "$ref" in schema:
        return _slim(definitions[schema["$ref"]] | {"description": schema.get("description")}, definitions)
    if "anyOf" in schema:
        choices = [_slim(choice, definitions) for choice in schema["anyOf"] if choice.get("type") != "null"]
        return (choices[0] if len(choices) == 1 else {"anyOf": choices}) | slim
    if "enum" in schema:
        slim["type"] = "string"
    if "items" in schema:
        slim["items"] = _slim(schema["items"], definitions)
    if "properties" in schema:
        slim["properties"] = {name: _slim(part, definitions) for name, part in schema["properties"].items()}
    return slim
