"""The pydantic model of each kind of file, made from its declaration. Only this module imports pydantic."""

import reprlib
from functools import cache, reduce
from operator import or_
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec
import pydantic
from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.structs import FieldInfo, fields
from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from legion_core.config.fields import About, names_of, other_names, plain_key, spellings

Problem = tuple[str, str]  # a key as it is written, such as `.models[0].id`, and what is wrong with its value

_LIMITS = ("description", "ge", "le", "pattern", "min_length", "max_length")
_EXPECTED = {
    "string": "text",
    "bool": "true or false",
    "int": "a whole number",
    "float": "a number",
    "list": "a list",
    "tuple": "a list",
    "dict": "an object",
    "model": "an object",
}


def corrected(data: object, kind: type[Struct]) -> tuple[Any, list[Problem]]:
    """`data` with the keys and types that `kind` declares; or else all that is wrong with it."""
    try:
        return _stated(_model_of(kind).model_validate(data)), []
    except pydantic.ValidationError as error:
        return None, _problems(error, data)


def json_schema(kind: type[Struct]) -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | _model_of(kind).model_json_schema()


@cache
def _model_of(kind: type[Struct]) -> type[BaseModel]:
    proper = {field.encode_name for field in fields(kind)}

    def respell(data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        plain = {key: plain_key(str(key)) for key in data if key not in proper}
        others = {plain[key] if plain[key] in spellings(kind) else str(key): data[key] for key in plain}
        return others | {key: data[key] for key in data if key in proper}  # the proper spelling wins

    def check(model: BaseModel) -> BaseModel:
        if hasattr(kind, "__post_init__"):
            msgspec.convert(_stated(model), kind)  # its error is a ValueError
        return model

    declared: dict[str, Any] = {field.name: (_type_of(field.type), _field_of(field)) for field in fields(kind)}
    extra: Any = "forbid" if kind.__struct_config__.forbid_unknown_fields else "allow"
    validators: dict[str, Any] = {
        "respell": model_validator(mode="before")(respell),
        "check": model_validator(mode="after")(check),
    }
    config = ConfigDict(extra=extra, protected_namespaces=())
    name = kind.__name__
    return pydantic.create_model(name, __config__=config, __doc__=kind.__doc__, __validators__=validators, **declared)


def _stated(model: BaseModel) -> Any:
    return model.model_dump(mode="json", by_alias=True, exclude_unset=True, warnings=False)


def _field_of(field: FieldInfo) -> Any:
    options: dict[str, Any] = {}
    if isinstance(field.default, str | int | float):
        options["default"] = field.default
    elif not field.required:
        options["default_factory"] = lambda: UNSET  # the struct supplies it
    if others := other_names(field):
        options["json_schema_extra"] = {"x-also": others}
    return Field(validation_alias=AliasChoices(*names_of(field)), serialization_alias=field.encode_name, **options)


def _type_of(declared: Any) -> Any:
    origin = get_origin(declared)
    inner = get_args(declared)
    if origin is Annotated:
        # A limit must come before any validator, or the JSON Schema loses it.
        base = _type_of(inner[0])
        bare, *validators = get_args(base) if get_origin(base) is Annotated else [base]
        rules = [*validators, *(rule for note in inner[1:] for rule in _rules_of(note))]
        return Annotated[(bare, *sorted(rules, key=lambda rule: isinstance(rule, BeforeValidator)))]
    if origin is Literal:
        return Annotated[declared, BeforeValidator(_keyword)]
    if origin in (Union, UnionType):
        return reduce(or_, [_type_of(option) for option in inner if option is not UnsetType])
    if origin:
        return origin[tuple(map(_type_of, inner))]
    if declared in (int, float):
        return Annotated[declared, BeforeValidator(_number)]
    return _model_of(declared) if isinstance(declared, type) and issubclass(declared, Struct) else declared


def _rules_of(note: Meta | About) -> list[Any]:
    if isinstance(note, Meta):
        limits = {name: getattr(note, name) for name in _LIMITS if getattr(note, name) is not None}
        return [Field(**limits)]
    rules: list[Any] = [Field(description=note.text)] if note.text else []
    return [*rules, BeforeValidator(note.read)] if note.read else rules


def _keyword(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _number(value: object) -> object:
    return str(value) if isinstance(value, bool) else value  # pydantic would take `true` for 1


def _problems(error: pydantic.ValidationError, data: object) -> list[Problem]:
    """One for each key. Of a value that may take several forms, pydantic reports how it fails each."""
    found: dict[str, dict[str, None]] = {}
    for detail in error.errors(include_url=False):
        key = _written_key(data, detail["loc"], missing=detail["type"] == "missing")
        found.setdefault(key, {})[_complaint(detail)] = None
    outer = {key[:cut] for key in found for cut, letter in enumerate(key) if letter in ".["}
    said = {key: " or ".join(complaints) for key, complaints in found.items() if key not in outer}
    return [(key, complaint.replace(" or should be ", " or ")) for key, complaint in said.items()]


def _written_key(data: Any, place: tuple[int | str, ...], *, missing: bool) -> str:
    """`place` has respelt keys, and the names of the forms that were tried."""
    key = ""
    for step in place:
        if isinstance(data, list | tuple) and isinstance(step, int):
            key += f"[{step}]"
            data = data[step]
        elif isinstance(data, dict):
            written = step if step in data else next((one for one in data if plain_key(str(one)) == step), None)
            if written is not None:
                key += f".{written}"
                data = data[written]
    return f"{key}.{place[-1]}" if missing else key


def _complaint(detail: Any) -> str:
    """A value is quoted only where a keyword was expected: any other may be a secret."""
    match detail["type"].split("_", 1):
        case ["missing"]:
            return "is missing"
        case ["extra", "forbidden"]:
            return "is not a known key"
        case ["literal", "error"]:
            return f"should be {detail['ctx']['expected']} (not {reprlib.repr(detail['input'])})"
        case [expected, "type" | "parsing" | "from_float"] if expected in _EXPECTED:
            return f"should be {_EXPECTED[expected]}"
    return str(detail["msg"]).removeprefix("Input ").removeprefix("Value error, ")
