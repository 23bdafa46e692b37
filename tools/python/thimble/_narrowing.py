"""Makes a Pydantic type's schema say what its validator demands, so that a grammar holds it."""

import json
import math
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import PydanticInvalidForJsonSchema
from pydantic.json_schema import GenerateJsonSchema, JsonRef

from . import _patterns

Schema = dict[str, Any]
CoreSchema = Mapping[str, Any]

# A grammar's numbers have at most so many digits on each side of the point.
_DIGITS = 15
_MOST_LISTED_KEYS = 256


def _text(pattern: str) -> Schema:
    return {"type": "string", "pattern": f"^{pattern}$"}


def _with_pattern(schema: Schema, pattern: str) -> Schema:
    return {key: value for key, value in schema.items() if key != "format"} | _text(pattern)


def with_format_as_pattern(schema: Schema) -> Schema:
    """For the formats that only Pydantic knows."""
    pattern = _patterns.OF_FORMAT.get(str(schema.get("format")))
    return schema if pattern is None or "pattern" in schema else _with_pattern(schema, pattern)


def _finite(number: Schema) -> Schema:
    """With any keyword beside its type, a number has no exponent, and so cannot overflow."""
    return number if len(number) > 1 else number | {"minimum": -(10**_DIGITS)}


def _digits(whole: int | None, places: int) -> Schema:
    schema: Schema = {"multipleOf": float(f"1e-{min(places, _DIGITS)}")}
    if whole is not None:
        bound = 10 ** min(max(whole, 0), _DIGITS)
        schema |= {"exclusiveMinimum": -bound, "exclusiveMaximum": bound}
    return schema


def _decimal(core: CoreSchema, schema: Schema) -> Schema:
    """One with constraints is always a number, since those of a string could not be enforced."""
    number: Schema = schema["anyOf"][0]
    digits, places = core.get("max_digits"), core.get("decimal_places")
    if places is not None:
        return number | {"allOf": [_digits(None if digits is None else digits - places, places)]}
    if digits is not None:
        splits = range(min(digits, _DIGITS + 1))
        return number | {"anyOf": [_digits(digits - each, each) for each in splits]}
    return number if len(number) > 1 else {"anyOf": [_finite(number), _text(_patterns.DECIMAL)]}


def _integer_names(key: Schema) -> Schema:
    least = max(key.get("minimum", -math.inf), key.get("exclusiveMinimum", -math.inf) + 1)
    most = min(key.get("maximum", math.inf), key.get("exclusiveMaximum", math.inf) - 1)
    if most - least < _MOST_LISTED_KEYS:
        listed = range(int(least), int(most) + 1)
        return {"enum": [str(each) for each in listed if each % key.get("multipleOf", 1) == 0]}
    if least >= 0:
        return _text(_patterns.POSITIVE if least else _patterns.NATURAL)
    if most <= 0:
        return _text(f"-{_patterns.POSITIVE}" if most else f"(0|-{_patterns.POSITIVE})")
    return _text(_patterns.INTEGER)


class WithoutTitles(GenerateJsonSchema):
    """A title only repeats a name, and costs tokens in a prompt."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


class Narrowed(WithoutTitles):
    """Its schemas are for grammars. Their patterns are too long to show to a model."""

    def build_schema_type_to_method(self) -> dict[Any, Callable[[Any], Schema]]:
        def narrowing(method: Callable[[Any], Schema]) -> Callable[[Any], Schema]:
            return lambda core: self._narrow(core, method(core))

        methods = super().build_schema_type_to_method()
        return {kind: narrowing(method) for kind, method in methods.items()}

    def _narrow(self, core: CoreSchema, schema: Schema) -> Schema:
        match core:
            case {"type": "datetime", "tz_constraint": "naive"}:
                return _with_pattern(schema, _patterns.NAIVE_DATETIME)
            case {"type": "time", "tz_constraint": "naive"}:
                return _with_pattern(schema, _patterns.NAIVE_TIME)
            case {"type": "url" | "multi-host-url", "allowed_schemes": [*schemes]}:
                return _with_pattern(schema, _patterns.url(schemes))
            case {"type": "complex"}:
                return _with_pattern(schema, _patterns.COMPLEX)
            case {"type": "decimal"}:
                return _decimal(core, schema)
            case {"type": "float", "allow_inf_nan": False}:
                return _finite(schema)
            case {"keys_schema": _} if "patternProperties" in schema:
                return schema | {"additionalProperties": False}
            case {"keys_schema": keys}:
                names = self._names(self.generate_inner(keys))
                if names is None:
                    raise PydanticInvalidForJsonSchema("a dict's keys cannot be read from JSON")
                if names not in ({}, {"type": "string"}):
                    return schema | {"propertyNames": names}
        return schema

    def _names(self, key: Schema) -> Schema | None:
        """The strings that Pydantic reads as such a key of a dict, or None if there are none."""
        match key:
            case {"$ref": reference}:
                named = self.get_schema_from_definitions(JsonRef(reference)) or {}
                if named.get("type") in ("integer", "number") and "enum" in named:
                    return {"enum": [json.dumps(each) for each in named["enum"]]}
                return self._names(named)
            case {"anyOf": options}:
                readable = [names for names in map(self._names, options) if names is not None]
                return {"anyOf": readable} if readable else None
            case {"const": value}:
                return self._names({"enum": [value]})
            case {"enum": values}:
                texts = [each for each in values if isinstance(each, str)]
                return {"enum": texts} if texts else None
            case {"type": "integer"}:
                return _integer_names(key)
            case {"type": "number"}:
                return _text(_patterns.DECIMAL)
            case {"type": "boolean"}:
                return {"enum": ["true", "false"]}
            case {"type": "array" | "object" | "null"}:
                return None
        return key
