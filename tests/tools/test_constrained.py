"""Constrained replies, held to `jsonschema`. A model of random weights takes every odd turn."""

import json
import random
import subprocess
from collections import Counter

import jsonschema
import pytest
from command import BIN, FIXTURES, ROOT, SANITIZED, failure, result, thimble
from server import Server

SCHEMAS = json.loads((FIXTURES / "schemas.json").read_text())


def random_schema(draw, depth=0):
    def inner():
        return random_schema(draw, depth + 1)

    low = draw.choice([-1000, -3, 0, 0.25, 7, 99.5])
    bounds = {
        draw.choice(["minimum", "exclusiveMinimum"]): low,
        draw.choice(["maximum", "exclusiveMaximum"]): low + draw.choice([2, 10.5, 1e6]),
    }
    kind = draw.randrange(8 if depth < 3 else 4) if depth > 0 else draw.randrange(4, 8)
    if kind == 0:
        return {"type": draw.choice(["integer", "number"]), **bounds}
    if kind == 1:
        return {
            "type": ["string", "null"],
            "minLength": draw.randrange(3),
            "maxLength": 2 + draw.randrange(9),
        }
    if kind == 2:
        return {"enum": draw.sample(["a", "ab", '"\\', "é", 1, 10, -0.5, None, [], {"a": [1]}], 3)}
    if kind == 3:
        return {"type": draw.choice(["boolean", "integer", "number"])}
    if kind == 4:
        return {"items": inner(), "minItems": draw.randrange(3), "maxItems": 2 + draw.randrange(2)}
    if kind == 5:
        return {"anyOf": [inner(), inner()]}
    names = draw.sample(["a", "ab", "b", "é", 'q"'], draw.randrange(1, 4))
    required = [name for name in names if draw.random() < 0.6]
    properties = {name: inner() for name in names}
    return {"properties": properties, "required": required, "additionalProperties": False}


def test_seeded_generations_validate_or_report_the_length_limit(model):
    draw = random.Random(1)
    schemas = [*SCHEMAS.values()] * 4
    schemas += [random_schema(draw) for _ in range(200)]
    reasons = Counter()
    with Server(model, "-c", 256) as server:
        for seed, schema in enumerate(schemas):
            form = {"type": "json_schema", "json_schema": {"name": "s", "schema": schema}}
            reply = server.chat(response_format=form, seed=seed, temperature=1.5, max_tokens=200)
            choice = reply["choices"][0]
            reasons[choice["finish_reason"]] += 1
            if choice["finish_reason"] == "length":
                assert reply["usage"]["completion_tokens"] == 200
            else:
                jsonschema.validate(json.loads(choice["message"]["content"]), schema)
    print(reasons)
    assert set(reasons) <= {"stop", "length"} and reasons["stop"] >= 200


def test_run_takes_a_schema_as_text_or_as_a_file(model, tmp_path):
    text = json.dumps(SCHEMAS["ticket"])
    (tmp_path / "utf8.json").write_text(text, encoding="utf-8-sig")
    (tmp_path / "utf16.json").write_text(text, encoding="utf-16")
    ask = ("run", model, "-p", "A ticket", "--seed", 1, "--json-schema")
    replies = [result(*ask, given) for given in (text, *tmp_path.iterdir())]
    assert {(reply["text"], reply["stop_reason"]) for reply in replies} == {
        (replies[0]["text"], "end")
    }
    jsonschema.validate(json.loads(replies[0]["text"]), SCHEMAS["ticket"])
    assert "cut short" in thimble(*ask, text, "-n", 2)[1]
    assert thimble(*ask[:-1], "--choice", "oui, ça", "--choice", "non")[0] in ("oui, ça\n", "non\n")

    assert "items.contains" in failure(*ask, '{"items": {"contains": {}}}')
    assert "not valid JSON" in failure(*ask, '{"type"')
    assert "missing.json" in failure(*ask, tmp_path / "missing.json")
    assert "--choice" in failure(*ask, "{}", "--choice", "a", status=2)


@pytest.mark.skipif(SANITIZED, reason="it links the library as a user would")
def test_a_c_program_runs_the_table_that_grammar_writes(model, tmp_path):
    schema = json.dumps(SCHEMAS["ticket"])
    thimble("grammar", "--json-schema", schema, "--name", "ticket", "-o", tmp_path / "ticket.h")
    source = (ROOT / "tests" / "examples" / "answer.c").read_text()
    start = ".max_tokens ="
    assert source.count(start) == 1
    use = ".grammar = ticket, .grammar_words = sizeof ticket / sizeof *ticket, .max_tokens = 99 +"
    (tmp_path / "main.c").write_text('#include "ticket.h"\n' + source.replace(start, use))
    link = [BIN.parent / "lib" / "libthimble.a", "-lstdc++", "-lm"]
    subprocess.run(["cc", "main.c", "-I", ROOT / "runtime", *link], cwd=tmp_path, check=True)
    reply = subprocess.check_output([tmp_path / "a.out", model, "A ticket"])
    jsonschema.validate(json.loads(reply), SCHEMAS["ticket"])
    assert "identifier" in failure(
        "grammar", "--choice", "a", "--name", "1", "-o", tmp_path / "x", status=2
    )


def test_grammar_compiles_the_arguments_of_a_tool(tmp_path):
    def table(schema, *flags):
        thimble("grammar", "--json-schema", json.dumps(schema), *flags, "-o", tmp_path / "g.h")
        return (tmp_path / "g.h").read_text()

    ticket = SCHEMAS["ticket"]
    assert table(ticket, "--arguments") != table(ticket)
    odd = {**ticket, "unevaluatedProperties": False}
    assert table(odd, "--arguments", "--lenient") == table(ticket, "--arguments")
    ask = ("grammar", "--json-schema", json.dumps(odd), "-o", tmp_path / "g.h")
    assert "unevaluatedProperties" in failure(*ask, "--arguments")
    assert "--arguments" in failure(*ask, "--lenient", status=2)
