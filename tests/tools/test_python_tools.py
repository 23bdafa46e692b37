"""Functions as tools, with a scripted model that makes the same call in every turn."""

import datetime
import enum
import functools
import json
import threading
from typing import Annotated

import jsonschema
import pydantic
import pytest
from models import scripted
from package import thimble

ARGUMENTS = {"to": "a, b", "day": "2027-02-03"}
CALL = {"name": "go", "arguments": ARGUMENTS}
ONCE = {"temperature": 0, "max_rounds": 1, "max_tokens": 30}


@pytest.fixture(scope="module")
def caller(tmp_path_factory):
    pieces = ["Right.", "<tool_call>", f"\n{json.dumps(CALL)}\n", "</tool_call>"]
    path = scripted(tmp_path_factory.mktemp("caller") / "source", pieces)
    with thimble.Model(path, context=4096) as model:
        yield model


def tool_that(does):
    def go(to: str, day: datetime.date):
        return does()

    return go


def results_in(reply):
    return [message["content"] for message in reply.messages if message["role"] == "tool"]


def schema_of(function):
    tool = thimble._tools.Tool(function)
    return tool.description, json.loads(tool.schema)


def test_a_call_is_run_with_converted_arguments_and_its_result_goes_back(caller):
    def go(to: str, /, *, day: datetime.date, by: str = "train"):
        return {"to": to, "weekday": day.weekday(), "by": by, "day": day}

    stream = caller.stream("Go", tools=[go], **ONCE)
    pieces, reply = list(stream), stream.finish()
    result = {"to": "a, b", "weekday": 2, "by": "train", "day": datetime.date(2027, 2, 3)}
    assert reply.calls == [thimble.Call("go", ARGUMENTS, result=result)]
    roles = [message["role"] for message in reply.messages]
    assert roles == ["user", "assistant", "call", "tool", "assistant"]
    assert json.loads(reply.messages[2]["content"]) == CALL
    assert json.loads(reply.messages[3]["content"]) == {**result, "day": "2027-02-03"}
    assert "".join(pieces) == reply.text and reply.text.count("Right.") == 2
    assert "tool_call" not in reply.text


@pytest.mark.parametrize(("settings", "rounds"), [({}, 5), ({"max_rounds": 2}, 2)])
def test_a_model_that_always_calls_has_to_answer_in_the_end(caller, settings, rounds):
    reply = caller.chat("Go", tools=[tool_that(str)], temperature=0, max_tokens=30, **settings)
    assert len(reply.calls) == rounds and reply.stop != "calls"
    assert reply.messages[-1]["role"] == "assistant"


def test_the_model_is_told_of_an_exception_which_is_also_logged_and_kept(caller, caplog):
    reply = caller.chat("Go", tools=[tool_that(lambda: 1 / 0)], **ONCE)
    assert isinstance(reply.calls[0].error, ZeroDivisionError)
    assert results_in(reply) == ['{"error": "ZeroDivisionError: division by zero"}']
    assert "Traceback" in caplog.text


def test_arguments_that_a_validator_refuses_do_not_reach_the_function(caller):
    def never(_):
        raise ValueError("not on that day")

    def go(to: str, day: Annotated[str, pydantic.AfterValidator(never)]):
        pytest.fail()

    reply = caller.chat("Go", tools=[go], **ONCE)
    assert isinstance(reply.calls[0].error, pydantic.ValidationError)
    assert "not on that day" in results_in(reply)[0]


@pytest.mark.parametrize("kind", [KeyboardInterrupt, SystemExit])
def test_an_interrupt_in_a_tool_ends_the_reply(caller, kind):
    def interrupt():
        raise kind

    for _ in range(70):
        with pytest.raises(kind):
            caller.chat("Go", tools=[tool_that(interrupt)], **ONCE)


def test_any_result_becomes_text(caller):
    cycle = []
    cycle.append(cycle)
    for result, text in (
        (None, "null"),
        ("café\0", "café\0"),
        ("\ud800", "\\ud800"),
        (["café"], '["café"]'),
        (cycle, "[[...]]"),
        (b"\xff", "b'\\xff'"),
        (range, "\"<class 'range'>\""),
    ):
        reply = caller.chat("Go", tools=[tool_that(lambda result=result: result)], **ONCE)
        assert (results_in(reply), reply.calls[0].error) == ([text], None)


def test_a_tool_may_use_the_model_or_close_it_or_its_stream(caller):
    inner = tool_that(lambda: caller.chat("Go", tools=[tool_that(lambda: "in")], **ONCE).calls)
    assert caller.chat("Go", tools=[inner], **ONCE).calls[0].result[0].result == "in"

    stream = caller.stream("Go", tools=[tool_that(lambda: next(stream))], **ONCE)
    assert isinstance(stream.finish().calls[0].error, ValueError)

    stream = caller.stream("Go", tools=[tool_that(lambda: stream.close())], **ONCE)
    other = thimble.Model(caller.path, context=2048)
    for closed in (stream, other.stream("Go", tools=[tool_that(other.close)], **ONCE)):
        with pytest.raises(thimble.Error, match="closed"):
            closed.finish()


def test_calls_can_be_left_to_the_caller_with_their_probability(caller):
    tools = [tool_that(pytest.fail)]
    reply = caller.chat("Go", tools=tools, run_tools=False, logprobs=True, **ONCE)
    assert reply.stop == "calls"
    assert reply.calls == [thimble.Call("go", ARGUMENTS, reply.probability)]
    assert 0.5 < reply.probability <= 1
    messages = [*reply.messages, {"role": "tool", "content": "Done"}]
    assert caller.chat(messages, tools=tools, run_tools=False, **ONCE).stop == "calls"


def test_a_call_that_is_cut_short_is_not_run(caller):
    reply = caller.chat("Go", tools=[tool_that(pytest.fail)], temperature=0, max_tokens=2)
    assert (reply.stop, reply.calls, reply.text) == ("length", [], "Right.")


def test_a_result_follows_the_calls(caller):
    def go(): ...

    settings = {**ONCE, "max_tokens": 200}
    reply = caller.chat("Go", tools=[go], result=bool, must_call=True, **settings)
    assert len(reply.calls) == 1 and reply.value in (True, False)


def test_a_saved_reply_runs_no_call_twice(caller):
    runs = []
    tools = [tool_that(lambda: runs.append(1))]
    stream = caller.stream("Go", tools=tools, **{**ONCE, "max_rounds": 2})
    saves = [(stream.save(), len(runs)) for _ in stream]
    assert {done for _, done in saves} == {0, 1, 2}
    for saved, done in saves:
        runs.clear()
        reply = caller.resume(saved, tools=tools).finish()
        assert (reply.messages, done + len(runs)) == (stream.finish().messages, 2)


class Colour(enum.Enum):
    RED = "red"


@pytest.mark.parametrize(
    "docstring",
    [
        "Sets it.\n\nArgs:\n    title: Its name.\n\nReturns:\n    Nothing.",
        "Sets it.\n\n:param title: Its name.\n:returns: Nothing.",
        "Sets it.\n\nParameters\n----------\ntitle : str\n    Its name.",
    ],
)
def test_a_schema_has_the_signature_and_the_docstring(docstring):
    def function(
        title: "str",
        model_config: Annotated[int, pydantic.Field(ge=1, description="How much.")] = 5,
        *more,
        _colour: Colour | None = None,
        **others,
    ): ...

    function.__doc__ = docstring
    description, schema = schema_of(function)
    assert description == "Sets it."
    assert list(schema["properties"]) == ["title", "model_config", "_colour"]
    assert schema["properties"]["title"] == {"type": "string", "description": "Its name."}
    assert schema["properties"]["model_config"]["description"] == "How much."
    is_valid = jsonschema.Draft202012Validator(schema).is_valid
    assert is_valid({"title": "a"}) and is_valid({"title": "a", "_colour": "red"})
    for wrong in ({"title": 1}, {"model_config": 0}, {"_colour": "blue"}, {"more": 1}):
        assert not is_valid({"title": "a", **wrong})
    assert not is_valid({})


def test_a_method_or_a_partial_shows_only_what_is_open():
    class House:
        def lock(self, key: str, door: str, owner: str): ...

    _, schema = schema_of(functools.partial(House().lock, "secret", owner="me"))
    assert list(schema["properties"]) == ["door"]


def test_what_cannot_be_a_tool_is_refused(caller):
    async def later(): ...

    def opaque(thing: threading.Thread): ...

    for tools, kind, words in (
        ([later], TypeError, "async"),
        ([opaque], TypeError, "opaque"),
        ([1], TypeError, "a function"),
        (later, TypeError, "a list"),
        ([tool_that(str), tool_that(int)], ValueError, "two tools are named go"),
        ([lambda: 1], thimble.Error, "name"),
    ):
        with pytest.raises(kind, match=words):
            caller.chat("Go", tools=tools)
