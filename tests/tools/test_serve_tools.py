"""Tools and schemas as clients send them, whatever the model's own way of writing a call."""

import json
import random

import jsonschema
import pytest
from command import FIXTURES, SANITIZED, SCALE
from home_tools import HOME_TOOLS
from server import CHAT, RESPONSES, Server, function, user
from tokenizers import Tokenizer

NUMBER = {"type": "object", "properties": {"n": {"enum": [1, 2]}}, "required": ["n"]}
TOOLS = [function(name, NUMBER) for name in ("red", "green", "blue")]
HOT = {"temperature": 2, "top_k": 0, "top_p": 1, "max_tokens": 300}
ELSEWHERE = {"$ref": "other.json"}
ODD_SCHEMAS = [
    True,
    False,
    "text",
    [1],
    {},
    {"type": "string"},
    {"type": "dict", "properties": {"a": {"type": "str"}}},
    {"type": ["object", "null"], "properties": []},
    {"type": "object", "properties": {"a": 5, "b": None, "c": False}, "required": "a"},
    {"properties": {"a": ELSEWHERE, "b": {"$ref": "#/nowhere"}}, "required": ["a", "b"]},
    {"properties": {"a": {"type": "string", "pattern": "(?<=a"}}, "required": ["a"]},
    {"properties": {"a": {"type": "integer", "minimum": 3, "maximum": 2}}, "required": ["a"]},
    {"properties": {'a\0"<|im_end|>': {"enum": []}}, "not": {}},
    {"$ref": "#"},
    {"type": "array", "items": ELSEWHERE},
]


@pytest.fixture(scope="module")
def server(model):
    with Server(model, "-c", 16384) as running:
        yield running


def calls_of(reply):
    calls = reply["choices"][0]["message"].get("tool_calls", [])
    return [(call["function"]["name"], call["function"]["arguments"]) for call in calls]


def called(*pairs):
    calls = [
        {"id": key, "type": "function", "function": {"name": name, "arguments": '{"n": 1}'}}
        for key, name in pairs
    ]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def outcome(key, text):
    return {"role": "tool", "tool_call_id": key, "content": text}


def test_each_of_home_assistants_tools_is_held_to_its_schema(server):
    finished = set()
    for seed, tool in enumerate(HOME_TOOLS * 2):
        ask = {"input": "Go", "tools": HOME_TOOLS, "seed": seed, "max_output_tokens": 400}
        # So that the tiny model's strings end.
        ask |= {"tool_choice": {"type": "function", "name": tool["name"]}, "logit_bias": closers()}
        response = server.post(ask, RESPONSES)
        (call,) = response["output"]
        assert call["name"] == tool["name"]
        if response["status"] == "completed":
            jsonschema.validate(json.loads(call["arguments"]), tool["parameters"])
            finished.add(tool["name"])
    assert len(finished) >= 18


def closers():
    tokenizer = Tokenizer.from_file(str(FIXTURES / "llama" / "tokenizer.json"))
    return {tokenizer.token_to_id(mark): bias for mark, bias in zip('"]}', (30, 9, 9), strict=True)}


@pytest.mark.parametrize("schema", ODD_SCHEMAS, ids=json.dumps)
def test_a_tool_or_a_format_that_is_not_strict_never_fails_a_request(server, schema):
    ask = {"max_tokens": 400, "logit_bias": closers()}
    tool = function("odd", schema, description="a\0b")
    ((_, arguments),) = calls_of(server.chat(tools=[tool], tool_choice=tool, **ask))
    assert isinstance(json.loads(arguments), dict)
    form = {"type": "json_schema", "json_schema": {"schema": schema, "strict": False}}
    json.loads(server.chat(response_format=form, **ask)["choices"][0]["message"]["content"])


def test_a_tool_of_random_keywords_never_fails_a_request(server):
    draw = random.Random(1)
    keywords = ["type", "properties", "items", "required", "enum", "anyOf", "oneOf", "allOf", "a"]
    keywords += ["$ref", "pattern", "format", "minimum", "maxLength", "description", "default"]
    leaves = [None, True, -1, 2.5, 10**30, "object", "array", "string", "#", "a", "[", "date"]

    def value(depth):
        kind = draw.random() if depth else 0
        if kind < 0.35:
            return draw.choice(leaves)
        if kind < 0.5:
            return [value(depth - 1) for _ in range(draw.randrange(3))]
        return {key: value(depth - 1) for key in draw.sample(keywords, draw.randrange(4))}

    for _ in range(10 * SCALE):
        schemas = [{"type": "object", "properties": {"a": value(3)}} for _ in range(3)]
        tools = [function(f"f{i}", each) for i, each in enumerate([*schemas, value(4), value(4)])]
        assert calls_of(server.chat(tools=tools, tool_choice="required", max_tokens=60))


def test_what_is_strict_is_refused_by_name(server):
    schema = {"type": "object", "properties": {"a": ELSEWHERE}}
    tools = [*TOOLS, function("far", schema, strict=True)]
    error = server.chat(tools=tools, status=400)["error"]
    assert error["param"] == "tools" and "tools[3].function.parameters" in error["message"]
    assert "$ref" in error["message"]
    form = {"type": "json_schema", "name": "far", "schema": schema}
    error = server.post({"input": "a", "text": {"format": form}}, RESPONSES, 400)["error"]
    assert error["param"] == "text" and "$ref" in error["message"]


def test_a_json_schema_with_no_schema_is_any_object(server):
    form = {"type": "json_schema", "json_schema": {"name": "any"}}
    assert server.tokens(response_format=form) == server.tokens(
        response_format={"type": "json_object"}
    )


def test_allowed_tools_narrow_the_choice_and_keep_the_prompt(server):
    allowed = {"mode": "required", "tools": [function("red"), function("blue")]}
    ask = {"tools": TOOLS, "tool_choice": {"type": "allowed_tools", "allowed_tools": allowed}}
    replies = [server.chat(seed=seed, **ask, **HOT) for seed in range(16)]
    assert {name for reply in replies for name, _ in calls_of(reply)} == {"red", "blue"}
    chat = {"messages": user("Hello"), "tools": TOOLS}
    server.check_same_prompt((chat, CHAT), ({**chat, **ask}, CHAT))
    assert server.tokens(tools=TOOLS, tool_choice="none") == server.tokens()


@pytest.mark.parametrize(
    ("sent", "meant"),
    [
        (
            [called("ax", "by"), outcome("b", "2"), outcome("a", "1")],
            [called("ax", "by"), outcome("a", "1"), outcome("b", "2")],
        ),
        (
            [called("ax", "by"), outcome("b", "2")],
            [called("by", "ax"), outcome("b", "2")],
        ),
        (
            [called("ax", "ay"), outcome("a", "1"), outcome("a", "2")],
            [called("ax", "by"), outcome("a", "1"), outcome("b", "2")],
        ),
        (
            [called("ax"), *user("Well?"), outcome("a", "1")],
            [called("ax"), outcome("a", "1"), *user("Well?")],
        ),
    ],
    ids=["swapped", "missing", "one id", "late"],
)
def test_results_are_put_in_the_order_of_their_calls(server, sent, meant):
    server.check_same_prompt(*(({"messages": user("Go") + each}, CHAT) for each in (sent, meant)))


def test_a_call_that_was_cut_short_does_not_end_the_chat(server):
    cut = server.chat(tools=TOOLS, tool_choice=TOOLS[0], max_tokens=300)
    limit = cut["usage"]["completion_tokens"]
    while not calls_of(cut)[0][1].endswith(('"n', '"n"', '"n":')):
        limit -= 1
        cut = server.chat(tools=TOOLS, tool_choice=TOOLS[0], max_tokens=limit)
    assert cut["choices"][0]["finish_reason"] == "length"
    message = cut["choices"][0]["message"]
    assert "ends with a tool call" in str(server.chat(messages=[*user("Go"), message], status=400))
    for after in (outcome(message["tool_calls"][0]["id"], "Not JSON"), *user("Again")):
        server.chat(messages=[*user("Go"), message, after], tools=TOOLS)


def test_choices_hold_the_answer_beside_tools(server):
    replies = [server.chat(tools=TOOLS, guided_choice=["no"], seed=s, **HOT) for s in range(8)]
    assert {reply["choices"][0]["message"]["content"] for reply in replies} - {None} == {"no"}


def test_a_full_context_says_how_much_of_it_is_tools(server, model):
    def prompt_tokens(**body):
        return server.chat(**body)["usage"]["prompt_tokens"]

    chat = [{"role": "system", "content": "Sea"}, *user("Hi")]
    tools = [function(f"tool_{i}", NUMBER) for i in range(28)]
    total = prompt_tokens(messages=chat, tools=tools)
    share = total - prompt_tokens(messages=chat)
    with Server(model, "-c", 1024) as small:
        error = small.chat(messages=chat, tools=tools, status=400)["error"]
        assert (error["code"], error["param"]) == ("context_length_exceeded", "tools")
        assert f"28 in all, take {share} tokens, or {100 * share // total}%" in error["message"]
        wordy = [function("a", description="word " * 2000)]
        error = small.chat(tools=wordy, status=400)["error"]
        assert error["param"] == "tools" and "take 10001 bytes" in error["message"]
        for text in (" a" * 4000, " a" * 5000):
            assert small.chat(text, tools=TOOLS[:1], status=400)["error"]["param"] == "messages"


def costly_tools(letters, count=127, properties="a", **more):
    """Each pattern's automaton doubles with every one of its last letters."""
    text = {"type": "string", "pattern": f"^[ab]*a[ab]{{{letters}}}$"}
    schema = {"properties": dict.fromkeys(properties, text)}
    return [function(f"f{i}", schema, **more) for i in range(count)]


@pytest.mark.skipif(SANITIZED, reason="its prompt is too long to evaluate there")
def test_past_a_requests_bound_only_what_is_strict_is_refused(server):
    error = server.chat(tools=costly_tools(12, strict=True), status=400)["error"]
    assert error["param"] == "tools" and "strict schemas together" in error["message"]
    last = function("last", NUMBER, strict=True)
    ask = {"tools": [*costly_tools(12, count=100), last], "logit_bias": closers(), "max_tokens": 90}
    ((_, arguments),) = calls_of(server.chat(tool_choice=last, **ask))
    jsonschema.validate(json.loads(arguments), NUMBER)


def test_others_are_served_while_a_requests_schemas_are_compiled(model):
    with Server(model) as server:
        with server.begin(tools=costly_tools(24, properties="abcdefgh")):
            server.wait_for(requests_queued=1)
            stream = server.stream({"messages": user("a"), "max_tokens": 20, "ignore_eos": True})
            assert stream[-1]["choices"][0]["finish_reason"] == "length"
            assert server.metric("requests_queued") == 1
        # Its client has left, so the next one's turn comes.
        form = {"type": "json_object", "schema": {"const": 7}}
        assert server.chat(response_format=form)["choices"][0]["message"]["content"] == "7"
        assert server.metric("requests_total", outcome="abandoned") == 1
