#!/usr/bin/env python3
"""Measures the schema compiler and the mask. It needs a build with the tests.

corpus   compiles every .json file under a folder, and validates what the grammars yield
tools    compiles 128 ordinary tools
limits   compiles schemas that are made to be costly
masks    times the mask before each token of some strings
"""

import argparse
import json
import random
import re
import statistics
import subprocess
from collections import Counter
from pathlib import Path
from typing import Any

from engines import BUILT_COMMAND
from grammar_probe import probe, validator_for

PROBE = Path(BUILT_COMMAND).with_name("grammar_probe")


def judge(schema: Any, text: str, source: Path) -> str:
    value = json.loads(text)
    if validator_for(schema, decimal=False).is_valid(value):
        return "valid"
    if validator_for(schema).is_valid(value):
        return "valid, with multipleOf in decimal"
    print(f"{source}: this is not valid: {text}")
    return "INVALID"


def model_reply(model: Path, schema: Path, seed: int) -> str | None:
    command = [BUILT_COMMAND, "run", model, "--json", "--json-schema", schema, "--seed", seed]
    command += ["-n", 200, "-t", 1, "-p", f"Give a short example in JSON of: {schema.stem}"]
    done = subprocess.run([str(each) for each in command], capture_output=True, check=True)
    reply = json.loads(done.stdout)
    return str(reply["text"]) if reply["stop_reason"] == "end" else None


def cause_of(error: str) -> str:
    """The message from its keyword on."""
    found = re.search(r"[\w$:]+ (is|has|leaves|must|makes|needs) .*", error)
    return found[0] if found else error


def corpus(arguments: argparse.Namespace) -> None:
    paths = sorted(arguments.folder.rglob("*.json"))
    texts = {path: path.read_text(encoding="utf-8") for path in paths}
    requests = [
        {"schema": text, "form": arguments.form, "walks": 3, "seed": seed, "most_bytes": 3000}
        for seed, text in enumerate(texts.values())
    ]
    answers = dict(zip(paths, probe(PROBE, requests), strict=True))
    compiled = [path for path in paths if "error" not in answers[path]]
    seconds = [answer["seconds"] for answer in answers.values()]
    print(f"{len(compiled)} of {len(paths)} compile: {len(compiled) / len(paths):.1%}")
    print(f"median {statistics.median(seconds) * 1000:.1f} ms, longest {max(seconds):.2f} s")
    causes = Counter(cause_of(each["error"]) for each in answers.values() if "error" in each)
    for cause, count in causes.most_common(8):
        print(f"{count:6} {cause}")

    walks: Counter[str] = Counter()
    for path in compiled:
        schema = json.loads(texts[path])
        walks.update(judge(schema, text, path) for text in answers[path]["walks"])
        walks["DEAD ENDS"] += len(answers[path]["dead_ends"])
    print(f"of {3 * len(compiled)} walks: {dict(walks)}; the rest were too long")

    if arguments.model:
        replies: Counter[str] = Counter()
        for seed, path in enumerate(random.Random(1).sample(compiled, arguments.replies)):
            reply = model_reply(arguments.model, path, seed)
            replies[
                "too long" if reply is None else judge(json.loads(texts[path]), reply, path)
            ] += 1
        print(f"replies: {dict(replies)}")


def ordinary_tool(draw: random.Random) -> dict[str, Any]:
    """Three to eight parameters, of the kinds that assistants' tools have."""
    words = ["area", "colour", "device", "floor", "level", "mode", "name", "note", "start", "unit"]
    kinds: list[dict[str, Any]] = [
        {"type": "string"},
        {"type": "string", "maxLength": 100},
        {"type": "string", "enum": draw.sample(words, 5)},
        {"type": "string", "format": draw.choice(["date", "date-time", "email", "uri", "uuid"])},
        {"type": "string", "pattern": r"^[a-z_]+\.[a-z0-9_]+$"},
        {"type": "integer", "minimum": 0, "maximum": draw.choice([10, 100, 6500])},
        {"anyOf": [{"type": "number"}, {"type": "null"}]},
        {"type": "boolean"},
        {"type": "array", "items": {"type": "string"}, "maxItems": 50},
        {"type": "object", "properties": {"x": {"type": "number"}, "y": {"type": "number"}}},
    ]
    names = draw.sample(words, draw.randint(3, 8))
    properties = {name: draw.choice(kinds) for name in names}
    return {"type": "object", "properties": properties, "required": names[:2]}


def tools(_: argparse.Namespace) -> None:
    draw = random.Random(1)
    requests = [{"schema": ordinary_tool(draw), "form": "strict"} for _ in range(128)]
    runs = [probe(PROBE, requests) for _ in range(5)]
    seconds = statistics.median(sum(answer["seconds"] for answer in run) for run in runs)
    tables = sum(answer["bytes"] for answer in runs[0]) / 2**20
    peak = runs[0][-1]["peak_kib"] / 1024
    print(f"{seconds:.3f} s, {tables:.1f} MiB of tables, and a process of {peak:.1f} MiB")


def costly_schemas() -> dict[str, Any]:
    keys = [f"key{number}" for number in range(3000)]
    pairs = [{"anyOf": [{"required": [f"a{key}"]}, {"required": [f"b{key}"]}]} for key in keys[:40]]
    marked = [
        {"properties": {key: {"const": 1}, **dict.fromkeys(keys[:20], True)}} for key in keys[20:60]
    ]
    loop = {"allOf": [{"$ref": "#/$defs/loop"}] * 2}
    return {
        "1,536 numbers": {"items": {"type": "number"}, "minItems": 1536, "maxItems": 1536},
        "an exponential pattern": {"pattern": "a.{40}$"},
        "many patterns": {"allOf": [{"pattern": f"{key}.{{3}}x"} for key in keys[:60]]},
        "nested counts": {"pattern": "^((a{999}){999}){999}$"},
        "a period and a length": {"pattern": "^(ab)+$", "minLength": 10**9, "maxLength": 10**9},
        "prime factors": {"allOf": [{"multipleOf": each} for each in (997, 991, 983)]},
        "a product of anyOf": {"allOf": pairs},
        "overlapping anyOf": {"anyOf": marked},
        "overlapping oneOf": {"oneOf": marked},
        "a long oneOf": {"oneOf": [{"required": [key]} for key in keys[:1000]]},
        "dependencies": {
            "properties": dict.fromkeys(keys[:60], True),
            "dependentRequired": {key: [key + "x"] for key in keys[:60]},
        },
        "key patterns": {"patternProperties": {key: {"const": key} for key in keys[:60]}},
        "optional properties": {"properties": dict.fromkeys(keys, {"type": "number"})},
        "a long enum": {"enum": [f"{number:x} is a value of this enum" for number in range(40000)]},
        "a negated cycle": {
            "not": {"$ref": "#/properties/value/$defs/loop"},
            "$defs": {"loop": loop},
        },
    }


def limits(_: argparse.Namespace) -> None:
    for name, value in costly_schemas().items():
        schema = json.dumps({"properties": {"value": value}}).replace(
            '"#/$', '"#/properties/value/$'
        )
        strict, lenient = probe(
            PROBE, [{"schema": schema, "form": form} for form in ("strict", "lenient")]
        )
        times = f"{strict['seconds']:.2f} s, lenient {lenient['seconds']:.2f} s"
        outcome = strict.get("error", "compiles")[:70]
        print(f"{name:24} {times}, {lenient['peak_kib'] / 1024:3.0f} MiB: {outcome}")


def masks(arguments: argparse.Namespace) -> None:
    prose = "The museum opens at nine, and the café on its roof serves lunch until three."
    cases: dict[str, tuple[dict[str, Any], Any]] = {
        "free string": ({"type": "string"}, prose),
        "counted string": ({"minLength": 20, "maxLength": len(prose)}, prose),
        "pattern of words": (
            {"pattern": "^[A-Z][a-z]+( [A-Z][a-z]+)*$"},
            "Anna Maria Luisa Medici",
        ),
        "pattern with a count": (
            {"pattern": "^[a-z0-9_ ]{1,200}$"},
            "turn on the light in room 12",
        ),
        "pattern, unanchored": ({"pattern": "lunch"}, prose),
        "all letters but one": ({"pattern": "^[^x]*$"}, prose),
        "a word and a length": ({"pattern": "lunch", "maxLength": 14}, "the big lunch"),
        "date-time": ({"format": "date-time"}, "2027-01-31T09:30:00Z"),
        "uuid": ({"format": "uuid"}, "123e4567-e89b-12d3-a456-426614174000"),
        "email": ({"format": "email"}, "front.desk@museum.example.org"),
        "uri": ({"format": "uri"}, "https://museum.example.org/visit/hours?day=monday"),
        "any JSON": ({}, {"name": "lamp", "on": True, "levels": [10, 25.5], "room": None}),
    }
    requests = [
        {"schema": schema, "texts": [json.dumps(value, ensure_ascii=False)]}
        for schema, value in cases.values()
    ]
    for name, answer in zip(cases, probe(PROBE, requests, arguments.model), strict=True):
        times = [1000 * each for each in answer["mask_seconds"][0]]
        print(f"{name:22} mean {statistics.mean(times):.2f} ms, slowest {max(times):.2f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    parsers = {each: commands.add_parser(each.__name__) for each in (corpus, tools, limits, masks)}
    for run, command in parsers.items():
        command.set_defaults(run=run)
    parsers[corpus].add_argument("folder", type=Path)
    parsers[corpus].add_argument(
        "--form",
        choices=["reply", "strict"],
        default="reply",
        help="strict compiles each as a tool's arguments",
    )
    parsers[corpus].add_argument("--model", type=Path, help="also validate this model's replies")
    parsers[corpus].add_argument("--replies", type=int, default=100)
    parsers[masks].add_argument("model", type=Path, help="a packed model")
    arguments = parser.parse_args()
    arguments.run(arguments)


if __name__ == "__main__":
    main()
