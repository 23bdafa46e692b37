"""Drives `grammar_probe`, which is built with the tests, and judges texts with `jsonschema`."""

import json
import subprocess
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import jsonschema

FORMATS = jsonschema.Draft202012Validator.FORMAT_CHECKER
# jsonschema passes over a format in silence if the package that checks it is missing.
NEEDING_PACKAGES = {"date-time", "duration", "hostname", "iri", "json-pointer", "time", "uri"}
if missing := NEEDING_PACKAGES - set(FORMATS.checkers):
    raise ImportError(f"install jsonschema[format-nongpl], which checks {sorted(missing)}")


def probe(program: Path, requests: Iterable[dict[str, Any]], *model: Path) -> list[dict[str, Any]]:
    """Answers each request, in one process.

    A request has a `schema`, or its text. It may have a `form` (reply, or strict or lenient for a
    tool's arguments), a number of `walks` with a `seed` and `most_bytes`, and `texts` to match.

    An answer has the `seconds` of processor time that compiling took, and the process's `peak_kib`
    so far. It has either an `error` or: the table's `bytes`, the complete `walks`, the `dead_ends`,
    whether each text is `accepted`, and given a model the `mask_seconds` before each of its tokens.
    """
    lines = []
    for request in requests:
        schema = request["schema"]
        text = schema if isinstance(schema, str) else json.dumps(schema)
        lines.append(json.dumps({"form": "reply", **request, "schema": text}) + "\n")
    output = subprocess.check_output([program, *model], input="".join(lines).encode())
    return [json.loads(line) for line in output.splitlines()]


def decimal_multiple_of(validator: Any, factor: float, value: Any, _: Any) -> Iterator[Exception]:
    """jsonschema divides in binary, where 0.07 is no multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(factor)) != 0:
        yield jsonschema.ValidationError(f"{value} is not a multiple of {factor}")


def validator_for(schema: Any, decimal: bool = True) -> Any:
    """For the schema's own draft, with every format checked."""
    kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    if decimal:
        kind = jsonschema.validators.extend(kind, {"multipleOf": decimal_multiple_of})
    return kind(schema, format_checker=FORMATS)
