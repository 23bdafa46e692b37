"""/v1/responses, held to the types of the `openai` package and to what the same chat gives."""

import json

import openai
import pydantic
import pytest
from models import scripted
from server import CHAT, RESPONSES, Server, flat, function, raw_post, read_response, user

EVENT = pydantic.TypeAdapter(openai.types.responses.ResponseStreamEvent)
GO = function("go", {"type": "object", "properties": {"to": {"type": "string"}}})
THOUGHT = ["<think>", "\nFar", " away.\n", "</think>", "\n\n"]
CALL = ["<tool_call>", '\n{"name": "go", "arguments": {"to": ', '"Oslo"}}\n', "</tool_call>"]


@pytest.fixture(scope="module")
def server(model):
    with Server(model, "-c", 2048, "--seed", 1) as running:
        yield running


@pytest.fixture(scope="module")
def caller(tmp_path_factory):
    """It thinks, says something, and then calls."""
    model = scripted(tmp_path_factory.mktemp("caller") / "s", [*THOUGHT, "Right", " now.", *CALL])
    with Server(model, "-c", 2048) as running:
        yield running


def without_ids(items):
    return [{key: item[key] for key in item if not key.endswith("id")} for item in items]


def respond(server, **body):
    """The response and its stream's kinds of event. The stream must add up to that response."""
    body = {"input": "Hello", **body}
    whole = server.post(body, RESPONSES)
    openai.types.responses.Response.model_validate(whole)
    stream = server.stream(body, RESPONSES)
    assert [EVENT.validate_python(event).sequence_number for event in stream] == [
        *range(len(stream))
    ]
    output = stream[-1]["response"]["output"]
    assert without_ids(output) == without_ids(whole["output"])
    assert [event["item"] for event in stream if event["type"].endswith("item.done")] == output
    for index, item in enumerate(output):
        own = [event for event in stream if event.get("item_id") == item["id"]]
        assert {event["output_index"] for event in own} == {index}
        parts = item.get("content") or item.get("summary") or [{"text": item["arguments"]}]
        assert "".join(event.get("delta", "") for event in own) == parts[0]["text"]
    kinds = [event["type"].removeprefix("response.") for event in stream]
    return whole, [kind for kind, last in zip(kinds, ["", *kinds], strict=False) if kind != last]


def item_events(text, part=None):
    inside = [f"{text}.delta", f"{text}.done"]
    if part:
        inside = [f"{part}.added", *inside, f"{part}.done"]
    return ["output_item.added", *inside, "output_item.done"]


def test_a_response_is_the_reply_that_a_chat_gets(server):
    chat = server.chat(messages=[{"role": "system", "content": "Sea"}, *user("Hello")])
    response, kinds = respond(server, instructions="Sea", max_output_tokens=12, store=True)
    assert response["output"][0]["content"][0]["text"] == chat["choices"][0]["message"]["content"]
    assert kinds[-1] == response["status"] == response["output"][0]["status"] == "incomplete"
    assert response["incomplete_details"] == {"reason": "max_output_tokens"}
    assert (response["instructions"], response["store"]) == ("Sea", False)
    usage, prompt = response["usage"], chat["usage"]["prompt_tokens"]
    assert [usage[f"{kind}_tokens"] for kind in ("input", "output")] == [prompt, 12]
    assert usage["input_tokens_details"]["cached_tokens"] == prompt - 1


def test_a_thought_an_answer_and_a_call_are_an_item_each(caller):
    response, kinds = respond(caller, tools=[flat(GO)], reasoning={"effort": "low"})
    thought, message, call = response["output"]
    assert thought["content"] == [{"type": "reasoning_text", "text": "Far away."}]
    assert message["content"][0]["text"] == "Right now."
    assert (call["name"], json.loads(call["arguments"])) == ("go", {"to": "Oslo"})
    assert 0 < response["usage"]["output_tokens_details"]["reasoning_tokens"] <= len(THOUGHT)
    assert kinds == [
        "created",
        "in_progress",
        *item_events("reasoning_text", "content_part"),
        *item_events("output_text", "content_part"),
        *item_events("function_call_arguments"),
        "completed",
    ]


def test_a_client_that_asks_for_a_summary_finds_the_thought_there(caller):
    reasoning = {"effort": "high", "summary": "auto"}
    response, kinds = respond(caller, tools=[flat(GO)], reasoning=reasoning)
    assert response["output"][0]["summary"] == [{"type": "summary_text", "text": "Far away."}]
    assert kinds[2:8] == item_events("reasoning_summary_text", "reasoning_summary_part")


@pytest.mark.parametrize(("effort", "thinks"), [("none", False), ("minimal", False), ("max", True)])
def test_an_effort_turns_thinking_on_or_off(caller, effort, thinks):
    chat = {"messages": user("Hi"), "chat_template_kwargs": {"enable_thinking": thinks}}
    for asked in (
        ({"input": "Hi", "reasoning": {"effort": effort}}, RESPONSES),
        ({"messages": user("Hi"), "reasoning_effort": effort}, CHAT),
    ):
        caller.check_same_prompt((chat, CHAT), asked)


def test_a_call_that_is_cut_short_is_never_done(caller):
    ask = {"tools": [flat(GO)], "reasoning": {"effort": "low"}}
    response, kinds = respond(caller, max_output_tokens=len(THOUGHT) + 4, **ask)
    assert [item["status"] for item in response["output"]] == ["completed"] * 2 + ["incomplete"]
    assert response["output"][2]["name"] == "go" and "function_call_arguments.done" not in kinds


def test_a_reply_with_no_text_is_an_empty_message(caller):
    response, _ = respond(caller, reasoning={"effort": "none"}, stop="Right")
    assert [item["content"][0]["text"] for item in response["output"]] == [""]


def test_what_a_client_sends_back_is_the_same_prompt_as_in_a_chat(caller):
    ask = {"tools": [flat(GO)], "reasoning": {"effort": "low"}}
    thought, message, call = caller.post({"input": "Go", **ask}, RESPONSES)["output"]
    reply = caller.chat("Go", tools=[GO], reasoning_effort="low", max_tokens=50)["choices"][0]
    key = reply["message"]["tool_calls"][0]["id"]
    messages = [
        {"role": "system", "content": "Sea\n\nSky"},
        *user("Go"),
        reply["message"],
        {"role": "tool", "tool_call_id": key, "content": "There"},
    ]
    chat = {"messages": messages, "tools": [GO], "reasoning_effort": "low"}

    start = [
        {"type": "message", "role": "developer", "content": "Sky"},
        *user([{"type": "input_text", "text": "Go"}]),
    ]
    outcome = {"type": "function_call_output", "call_id": call["call_id"], "output": "There"}
    summary = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Far away."}]}
    in_parts = {**outcome, "output": [{"type": "input_text", "text": "There"}]}
    for items in (
        [thought, message, call, outcome],
        # Home Assistant's order.
        [{"role": "assistant", "content": "Right now."}, call, summary, in_parts],
    ):
        body = {"instructions": "Sea", "input": start + items, **ask}
        caller.check_same_prompt((chat, CHAT), (body, RESPONSES))
    forgetful = caller.post({**body, "input": [*start, message, call, outcome]}, RESPONSES)
    assert forgetful["usage"]["input_tokens"] < caller.post(chat)["usage"]["prompt_tokens"]


def test_a_format_holds_the_answer(server):
    form = {"type": "json_schema", "name": "a", "schema": {"const": {"a": [1]}}, "strict": True}
    response, _ = respond(server, text={"format": form, "verbosity": "low"})
    assert json.loads(response["output"][0]["content"][0]["text"]) == {"a": [1]}
    assert (response["status"], response["text"]["format"]) == ("completed", form)


def test_truncation_drops_old_turns(server):
    turns = [*user("word " * 200), {"role": "assistant", "content": "Yes."}] * 9 + user("And?")
    error = server.post({"input": turns}, RESPONSES, 400)["error"]
    assert (error["code"], error["param"]) == ("context_length_exceeded", "input")
    response, _ = respond(server, input=turns, truncation="auto", max_output_tokens=2)
    assert 0 < response["dropped_messages"] < 18


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ({"previous_response_id": "resp_1"}, "send the whole conversation"),
        ({"conversation": "conv_1"}, "stores nothing"),
        ({"background": True}, "background"),
        ({"tools": [{"type": "web_search"}]}, "web_search, but this server runs no tools"),
        ({"tool_choice": {"type": "file_search"}}, "file_search"),
        ({"input": None}, "at least one message"),
        ({"input": [{"id": "msg_1"}]}, "stores nothing"),
        ({"input": [{"type": "web_search_call", "id": "ws_1"}]}, "input[0].type"),
        ({"input": user([{"type": "input_image"}])}, "input_image"),
        ({"input": [{"type": "function_call_output", "call_id": "a", "output": ""}]}, "call_id"),
        ({"messages": user("a")}, "messages is not supported"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(server, body, named):
    error = server.post({"input": "Hello", **body}, RESPONSES, 400)["error"]
    assert named in error["message"] and error["param"] == next(iter(body))


def test_events_are_named_and_a_failure_ends_the_stream(model):
    with Server(model, "-c", 100000, "--cache-tokens", 128) as server:
        body = {"input": "a", "stream": True, "ignore_eos": True}
        with server.send(raw_post(json.dumps(body).encode(), RESPONSES)) as connection:
            blocks = read_response(connection).read().decode().split("\n\n")[:-1]
        stream = []
        for name, data in (block.split("\n") for block in blocks):
            stream.append(EVENT.validate_json(data.removeprefix("data: ")))
            assert name == f"event: {stream[-1].type}"
        assert (stream[-2].type, stream[-2].code) == ("error", "context_length_exceeded")
        assert (stream[-1].type, stream[-1].response.status) == ("response.failed", "failed")
