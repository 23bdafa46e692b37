"""The C example of the hosted library, against the command."""

import json
import subprocess

import jsonschema
import pytest
from command import BIN, SANITIZED, result
from hub import fetched

pytestmark = pytest.mark.skipif(SANITIZED, reason="a sanitized build has no shared library")

SCHEMA = {
    "type": "object",
    "properties": {"room": {"enum": ["hall", "kitchen"]}, "on": {"type": "boolean"}},
    "required": ["room", "on"],
    "additionalProperties": False,
}


def example(model, schema=SCHEMA):
    command = [BIN / "hosted_example", model, json.dumps(schema), "Lights"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_it_downloads_and_packs_once_into_the_commands_caches(hub):
    first = example("owner/tiny")
    assert "downloading owner/tiny/" in first.stderr and "packing owner/tiny" in first.stderr
    jsonschema.validate(json.loads(first.stdout), SCHEMA)
    files = fetched(hub)

    again = example("owner/tiny")
    assert (again.stdout, again.stderr) == (first.stdout, "")
    flags = ("--json-schema", json.dumps(SCHEMA), "--temp", 0, "--repeat-penalty", 1)
    assert result("run", "owner/tiny", "-p", "Lights", *flags)["text"] + "\n" == first.stdout
    assert fetched(hub) == files
    assert [model["name"] for model in result("list")["models"]] == ["owner/tiny"]


def test_a_failure_names_its_cause(hub):
    done = example("owner/gated")
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("owner/gated is gated: accept its terms at http://127.0.0.1")
    assert "$ref" in example("owner/tiny", {"$ref": "other.json"}).stderr
