"""--draft, in the command and the server."""

import json

import pytest
from command import FIXTURES, failure, result
from server import Server

pytestmark = pytest.mark.usefixtures("private_caches")
REPEATING = ("--raw", "-p", "one two three one two", "-n", 90, "--ignore-end")
SCHEMA = {
    "type": "object",
    "properties": {"0+1=2;3*4@5#6": {"const": "9/8<7>6%5&4!"}},
    "required": ["0+1=2;3*4@5#6"],
    "additionalProperties": False,
}


@pytest.mark.parametrize(
    "flags",
    [
        (*REPEATING, "--temp", 0),
        (*REPEATING, "--temp", 1, "--seed", 3, "--repeat-penalty", 0.1, "--repeat-window", 3),
        ("-p", "Hi", "--seed", 1, "--json-schema", json.dumps(SCHEMA)),
    ],
)
def test_drafts_are_on_by_default_and_change_only_the_passes(model, flags):
    plain = result("run", model, *flags, "--draft", 0)
    assert plain["passes"] == len(plain["tokens"])
    for draft in ((), ("--draft", 1), ("--draft", 15)):
        drafted = result("run", model, *flags, *draft)
        assert drafted["passes"] < plain["passes"]
        for key in ("text", "tokens", "logits_hash", "stop_reason"):
            assert drafted[key] == plain[key]


def test_a_draft_that_is_too_long_is_refused(model):
    assert "--draft" in failure("plan", model, "--draft", 16, status=2)


def test_a_size_gives_up_drafts_before_anything_else(model):
    # With a small batch, the logits are the largest user of the scratch memory.
    flags = ("-c", 256, "--batch", 8, "--max-input", 16)
    longest = result("plan", model, *flags, "--draft", 7)
    none = result("plan", model, *flags, "--draft", 0)
    assert (longest["draft"], none["draft"]) == (7, 0)
    for limit in (("--memory", none["arena_bytes"]), ("--fit", none["total_bytes"])):
        plan = result("plan", model, *flags, *limit)
        assert plan["arena_bytes"] <= none["arena_bytes"]
        assert plan["checkpoints"] == none["checkpoints"]


def test_the_server_gives_the_same_tokens_with_drafts(model):
    request = {"text": (FIXTURES / "prose.txt").read_text()[:200], "max_tokens": 80}
    with Server(model, "--draft", 0) as plain, Server(model) as drafting:
        assert drafting.tokens(**request, temperature=0) == plain.tokens(**request, temperature=0)
        assert drafting.metric("generated_tokens_total") == plain.metric("generated_tokens_total")
