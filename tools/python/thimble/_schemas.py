"""From Python's types to JSON Schemas and their grammars."""

import contextlib
import functools
import json
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pydantic import PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter
from pydantic_core import SchemaError

from . import _native
from ._inputs import TEXT, ArgumentError, checked
from ._jobs import finish
from ._narrowing import Narrowed, Schema, WithoutTitles, with_format_as_pattern

# The keywords that hold schemas: by name, and alone or in a list.
_OF_NAMED_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_OF_SCHEMAS = (
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "contentSchema"),
    *("items", "prefixItems", "additionalItems", "additionalProperties", "propertyNames"),
)
_NO_BOUND = {
    "minimum": -math.inf,
    "exclusiveMinimum": -math.inf,
    "maximum": math.inf,
    "exclusiveMaximum": math.inf,
}


@contextlib.contextmanager
def errors_named(subject: str) -> Iterator[None]:
    """Says whose schema could not be made or compiled."""
    try:
        yield
    except (PydanticUserError, PydanticUndefinedAnnotation, SchemaError) as error:
        cause = str(error).splitlines()[0]
        raise TypeError(f"{subject} has a type with no JSON Schema: {cause}") from error
    except (TypeError, NameError) as error:
        raise TypeError(f"{subject}: {error}") from error
    except (ValueError, _native.Error) as error:
        raise ArgumentError(f"{subject}: {error}") from error


def _changed(schema: object, change: Callable[[Schema], Schema]) -> object:
    """A copy, with `change` applied to the schema and to every one inside it."""
    if isinstance(schema, list | tuple):
        return [_changed(each, change) for each in schema]
    if not isinstance(schema, Mapping):
        return schema
    copy = dict(schema)
    for key, value in schema.items():
        if key in _OF_SCHEMAS:
            copy[key] = _changed(value, change)
        elif key in _OF_NAMED_SCHEMAS and isinstance(value, Mapping):
            copy[key] = {name: _changed(each, change) for name, each in value.items()}
    return change(copy)


def _is_finite(value: object) -> bool:
    if isinstance(value, Mapping):
        return all(map(_is_finite, value.values()))
    if isinstance(value, list | tuple):
        return all(map(_is_finite, value))
    return not isinstance(value, float) or math.isfinite(value)


def _without_infinities(schema: Schema) -> Schema:
    """JSON has no infinity and no NaN. One that matters, as in a `const`, is left to be refused."""
    kept: Schema = {}
    for key, value in schema.items():
        if key in ("enum", "examples") and isinstance(value, list | tuple):
            kept[key] = list(filter(_is_finite, value))
        elif key in _NO_BOUND:
            if value != _NO_BOUND[key]:
                kept[key] = value
        elif key in ("const", *_OF_SCHEMAS, *_OF_NAMED_SCHEMAS) or _is_finite(value):
            kept[key] = value
    return kept


def _text_of(schema: object) -> str:
    text = json.dumps(_changed(schema, _without_infinities), ensure_ascii=False, allow_nan=False)
    return checked(TEXT, text, "schema")


def shown_schema(kind: TypeAdapter[Any]) -> str:
    """For a prompt."""
    schema = kind.json_schema(schema_generator=WithoutTitles)
    schema.pop("title", None)
    # Pydantic sorts the keys, but models were trained on schemas that start with their type.
    return _text_of(_with_type_first(schema))


def enforced_schema(kind: TypeAdapter[Any]) -> str:
    """For a grammar."""
    return _text_of(_changed(kind.json_schema(schema_generator=Narrowed), with_format_as_pattern))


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
        if isinstance(shape, str):
            raise TypeError("result: give a type, or a JSON Schema as a dict")
        with errors_named("result"):
            if isinstance(shape, Mapping):
                schema, self.parse = _text_of(shape), json.loads
            else:
                kind: TypeAdapter[Any] = TypeAdapter(shape)
                schema, self.parse = enforced_schema(kind), kind.validate_json
            self.grammar = _grammar_of_reply(schema)
