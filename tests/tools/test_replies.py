"""Where a reply starts and ends, and what it says of its prompt."""

import json

import pytest
from command import FIXTURES, result
from models import copy_fixture, edit_json, pack, scripted
from server import ENDLESS, Server, events, read_response, user
from tokenizers import Tokenizer

PROSE = (FIXTURES / "prose.txt").read_text()
THOUGHT = ["<think>", "\nAm I DO", "NE yet?\n", "</think>", "\n\n"]
ANSWER = ["All", " good,", " DONE", " and", "<|im_start|>", " more"]
CALL = ["<tool_call>", '\n{"name": "go", "arguments": {"to": "a, b"}}\n', "</tool_call>"]
PLACE = {"type": "object", "properties": {"to": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "go", "parameters": PLACE}}]


@pytest.fixture(scope="module")
def thinking_model(tmp_path_factory):
    return scripted(tmp_path_factory.mktemp("thinker") / "source", THOUGHT + ANSWER)


@pytest.fixture(scope="module")
def thinker(thinking_model):
    with Server(thinking_model, "-c", 1024) as running:
        yield running


@pytest.fixture(scope="module")
def server(model):
    with Server(model, "-c", 2048) as running:
        yield running


def reply_of(server, **body):
    """Its thought, its answer and why it ended, which streaming must not change."""
    body = {"max_tokens": 200, "seed": 1, **body}
    choice = server.chat(**body)["choices"][0]
    with server.begin(stream=True, **body) as connection:
        *chunks, _ = (chunk for chunk in events(read_response(connection)))
    deltas = [chunk["choices"][0]["delta"] for chunk in chunks]
    keys = ("reasoning_content", "content")
    texts = [choice["message"].get(key) or "" for key in keys]
    assert texts == ["".join(delta.get(key, "") for delta in deltas) for key in keys]
    return *texts, choice["finish_reason"]


def assistant(text):
    return [{"role": "assistant", "content": text}]


def check_prompt(server, family, text, **body):
    """The request's prompt must be the tokens of this text: no others would be reused."""
    tokenizer = Tokenizer.from_file(str(FIXTURES / family / "tokenizer.json"))
    ids = tokenizer.encode(text, add_special_tokens=False).ids
    server.call("POST", "/wipe")
    assert server.chat(**body)["usage"]["prompt_tokens"] == len(ids)
    usage = server.post({"prompt": ids}, "/v1/completions")["usage"]
    assert usage["prompt_tokens_details"]["cached_tokens"] == len(ids) - 1


@pytest.mark.parametrize(
    ("family", "opening"),
    [
        ("qwen2", "<|im_start|>system\nBe brief.<|im_end|>\n{}"),
        ("qwen3", "{}<think>\n\n</think>\n\n"),
    ],
)
def test_a_last_message_of_the_assistant_is_left_open(tmp_path, family, opening):
    chat = "<|im_start|>user\nName three.<|im_end|>\n<|im_start|>assistant\n"
    with Server(pack(copy_fixture(tmp_path / "source", family))) as server:
        messages = [*user("Name three."), *assistant("One, two and")]
        check_prompt(server, family, opening.format(chat) + "One, two and", messages=messages)
        assert "constrained" in str(server.chat(messages=messages, guided_choice=["a"], status=400))


def test_a_reply_goes_on_from_the_assistants_answer_or_thought(thinker):
    begun = [*user("Hi"), *assistant("All good,")]
    assert reply_of(thinker, messages=begun) == ("", " DONE and more", "stop")
    begun = [*user("Hi"), *assistant("<think>\nAm I DO")]
    assert reply_of(thinker, messages=begun) == ("NE yet?", "All good, DONE and more", "stop")


@pytest.mark.parametrize(
    ("stop", "answer"),
    [
        ("DONE", "All good, "),
        ("\n", "All good, DONE and more"),
        ("<", "All good, DONE and more"),
        ("<|im_start|>", "All good, DONE and"),
        (" and<|im_start|>user", "All good, DONE"),
        ("good<|im_start|>", "All good, DONE and more"),
    ],
)
def test_a_stop_string_ends_the_answer_and_not_the_thought(thinker, thinking_model, stop, answer):
    assert reply_of(thinker, stop=[stop]) == ("Am I DONE yet?", answer, "stop")
    alone = result("run", thinking_model, "-p", "Hello", "--stop", stop)
    assert alone["text"] == "".join(THOUGHT) + answer


def test_a_thought_comes_before_a_constrained_answer_only_on_request(thinker):
    form = {"type": "json_object", "schema": {"const": 7}}
    for ask in ({"guided_choice": ["7"]}, {"response_format": form}):
        assert reply_of(thinker, **ask) == ("", "7", "stop")
        assert reply_of(thinker, reasoning_effort="low", **ask) == ("Am I DONE yet?", "7", "stop")


def test_a_stop_string_never_cuts_a_constrained_value(server, model):
    schema = {"const": {"a": [1, 2], "b": "x, y"}}
    shape = {"type": "json_schema", "json_schema": {"schema": schema}}
    _, text, reason = reply_of(server, response_format=shape, stop=[",", "\n", " "])
    assert (json.loads(text), reason) == (schema["const"], "stop")
    assert reply_of(server, guided_choice=["Yes, please"], stop=",")[1] == "Yes, please"
    assert result("run", model, "-p", "a", "--choice", "a,b", "--stop", ",")["text"] == "a,b"


def test_a_stop_string_ends_the_text_beside_a_call_but_not_the_call(tmp_path):
    with Server(scripted(tmp_path / "source", ["Right;", " going.", *CALL]), "-c", 2048) as server:
        assert reply_of(server, tools=TOOLS, stop=[",", "\n"]) == (
            "",
            "Right; going.",
            "tool_calls",
        )
        (call,) = server.chat(tools=TOOLS, stop=",")["choices"][0]["message"]["tool_calls"]
        assert json.loads(call["function"]["arguments"]) == {"to": "a, b"}
        assert reply_of(server, tools=TOOLS, stop="; g") == ("", "Right", "stop")


def test_a_seed_of_minus_one_is_a_random_one(model):
    hot = {"temperature": 2, "max_tokens": 30, **ENDLESS}
    with Server(model, "--seed", 7) as server:
        assert server.tokens(seed=-1, **hot) != server.tokens(seed=-1, **hot)
        assert server.tokens(seed=-2, **hot) == server.tokens(seed=-2, **hot)
    ask = ("run", model, "-p", "a", "-n", 1, "--seed")
    assert result(*ask, -1)["seed"] != result(*ask, -1)["seed"]
    assert result(*ask, 2**64 - 2)["seed"] == 2**64 - 2


def test_a_request_overrides_a_default_top_p_of_zero(server, model):
    hot = {"temperature": 2, "max_tokens": 30, **ENDLESS}
    with Server(model, "--top-p", 0) as greedy:
        assert greedy.tokens(**hot) == server.tokens(**hot | {"temperature": 0})
        assert greedy.tokens(top_p=1, **hot) == server.tokens(top_p=1, **hot)


def test_turns_that_fit_beside_a_long_document_are_kept(model):
    document = PROSE[:1400]
    context = len(result("tokenize", model, "-p", document)["tokens"]) * 5 // 4
    turn = [*user("Hi"), *assistant("Yes.")]
    with Server(model, "-c", context, "--system", document) as server:
        ask = {"drop_old_turns": True, "max_tokens": None}
        assert server.chat(messages=[*turn * 2, *user("And?")], **ask)["dropped_messages"] == 0
        full = server.chat(messages=[*turn * 40, *user("And?")], **ask)
        assert 0 < full["dropped_messages"] < 78
        assert context - full["usage"]["prompt_tokens"] >= context // 25


def test_tools_follow_the_templates_default_system_prompt(tmp_path):
    with Server(pack(copy_fixture(tmp_path / "source", "qwen2")), "-c", 2048) as server:
        stated = [{"role": "system", "content": "Be brief."}, *user("Hello")]
        usage = server.chat(messages=stated, tools=TOOLS)["usage"]
        by_default = server.chat(tools=TOOLS)["usage"]
        assert by_default["prompt_tokens_details"]["cached_tokens"] == usage["prompt_tokens"] - 1
        assert by_default["prompt_tokens"] == usage["prompt_tokens"]


def test_bytes_that_have_no_token_are_reported_in_the_reply(folder):
    path = folder / "tokenizer.json"
    tables = json.loads(path.read_text())["model"]
    # Byte-level BPE spells the byte 0x1D as U+011D.
    tables["vocab"]["unused"] = tables["vocab"].pop("\u011d")
    edit_json(path, model=tables)
    model, text = pack(folder), "\x1d\x1d\x1dA"
    assert result("run", model, "-p", text, "-n", 1)["skipped_bytes"] == 3
    with Server(model) as server:
        assert server.chat(text)["skipped_bytes"] == 3 and "skipped_bytes" not in server.chat()
        with server.begin(text, stream=True, max_tokens=2) as connection:
            *_, last, _ = events(read_response(connection))
        assert last["skipped_bytes"] == 3


@pytest.mark.parametrize(
    "number",
    [
        "9.204938554384977",
        "18446744073709551617",
        "-9223372036854775809",
        "0.1000000000000000055511",
    ],
)
def test_a_constant_is_the_number_as_written(server, model, number):
    for schema in (f'{{"const": {number}}}', f'{{"enum": [{number}], "type": "number"}}'):
        assert result("run", model, "-p", "a", "--json-schema", schema)["text"] == number
    shape = f'{{"type": "json_object", "schema": {{"const": [{number}]}}}}'
    body = f'{{"messages": {json.dumps(user("a"))}, "response_format": {shape}}}'
    content = server.post(body)["choices"][0]["message"]["content"]
    assert content.strip("[] \n") == number


def test_a_bound_is_the_number_as_written(model):
    schema = '{"type": "number", "minimum": 9.204938554384977, "maximum": 9.204938554384977}'
    assert result("run", model, "-p", "a", "--json-schema", schema)["text"] == "9.204938554384977"


def test_a_models_name_and_a_reference_are_percent_decoded(model):
    with Server(model, "--name", "my model/ü") as server:
        assert server.call("GET", "/v1/models/my%20model%2f%C3%BC").status == 200
        assert server.call("GET", "/v1/models/my%2520model%2f%C3%BC").status == 404
    schema = json.dumps({"$defs": {"a b%": {"const": 7}}, "$ref": "#/$defs/a%20b%25"})
    assert result("run", model, "-p", "a", "--json-schema", schema)["text"] == "7"
