"""From Python's types to JSON Schemas and their grammars."""

import functools
import json
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import PydanticUserError, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from . import _native
from ._jobs import finish


class _WithoutTitles(GenerateJsonSchema):
    """A title only repeats a name, and costs tokens in a prompt."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def schema_text(kind: TypeAdapter[Any]) -> str:
    schema = kind.json_schema(schema_generator=_WithoutTitles)
    schema.pop("title", None)
    # Pydantic sorts the keys, but models were trained on schemas that start with their type.
    return json.dumps(_with_type_first(schema), ensure_ascii=False)


def _with_type_first(value: object) -> object:
    if isinstance(value, list):
        return [_with_type_first(item) for item in value]
    if not isinstance(value, dict):
        return value
    first = {"type": value["type"]} if isinstance(value.get("type"), str) else {}
    return first | {key: _with_type_first(item) for key, item in value.items()}


@functools.lru_cache(maxsize=256)
def grammar_of_arguments(schema: str) -> _native.Grammar:
    return finish(_native.compile_arguments(schema))


@functools.lru_cache(maxsize=16)
def _grammar_of_reply(schema: str) -> _native.Grammar:
    return finish(_native.compile_schema(schema))


class Result:
    """The shape that a reply must have: a type that Pydantic knows, or a JSON Schema."""

    def __init__(self, shape: Any) -> None:
        self.parse: Callable[[str], Any]
        if isinstance(shape, Mapping):
            self.grammar = _grammar_of_reply(json.dumps(dict(shape), allow_nan=False))
            self.parse = json.loads
        elif isinstance(shape, str):
            raise TypeError("result: give a type, or a JSON Schema as a dict")
        else:
            try:
                kind: TypeAdapter[Any] = TypeAdapter(shape)
                schema = schema_text(kind)
            except PydanticUserError as error:
                raise TypeError(f"result: {shape!r} is not a type with a JSON Schema") from error
            self.grammar = _grammar_of_reply(schema)
            self.parse = kind.validate_json
