"""Functions as tools, with a scripted model that makes the same call in every turn."""

import asyncio
import datetime
import enum
import functools
import json
import math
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
LONG = {**ONCE, "max_tokens": 200}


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
    assert reply.calls == [thimble.Call("go", ARGUMENTS, result=result, has_run=True)]
    roles = [message["role"] for message in reply.messages]
    assert roles == ["user", "assistant", "call", "tool", "assistant"]
    assert json.loads(reply.messages[2]["content"]) == CALL
    assert json.loads(reply.messages[3]["content"]) == {**result, "day": "2027-02-03"}
    assert "".join(pieces) == reply.text and reply.text.startswith("Right.\n\nRight.")
    assert reply.messages[1]["content"] == "Right."
    assert reply.messages[4]["content"].startswith("Right.")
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

    reply = caller.chat("Go", tools=[go], result=bool, must_call=True, **LONG)
    assert len(reply.calls) == 1 and reply.value in (True, False)


def test_a_saved_reply_runs_no_call_twice(caller):
    runs = []
    tools = [tool_that(lambda: runs.append(1))]
    stream = caller.stream("Go", tools=tools, **{**ONCE, "max_rounds": 2})
    saves = [(piece, stream.save(), len(runs)) for piece in stream]
    assert {done for *_, done in saves} == {0, 1, 2}
    for count, (_, saved, done) in enumerate(saves, 1):
        runs.clear()
        resumed = caller.resume(saved, tools=tools)
        assert list(resumed) == [piece for piece, *_ in saves[count:]]
        reply = resumed.finish()
        assert (reply.calls, reply.text) == (stream.finish().calls, stream.finish().text)
        assert (reply.messages, done + len(runs)) == (stream.finish().messages, 2)


@pytest.mark.parametrize(
    ("does", "result", "error"),
    [
        (lambda: "12", "12", None),
        (lambda: {"day": datetime.date(2027, 2, 3)}, {"day": "2027-02-03"}, None),
        (lambda: b"\xff", "b'\\xff'", None),
        (lambda: 1 / 0, None, "ZeroDivisionError: division by zero"),
    ],
)
def test_a_resumed_reply_has_the_outcomes_that_the_model_got(caller, does, result, error):
    tools = [tool_that(does)]
    stream = caller.stream("Go", tools=tools, logprobs=True, **ONCE)
    next(stream), next(stream)
    saved_twice = caller.resume(stream.save(), tools=tools).save()
    [call] = caller.resume(saved_twice, tools=tools).finish().calls
    assert (call.arguments, call.result, call.error and str(call.error)) == (
        ARGUMENTS,
        result,
        error,
    )
    assert call.has_run and call.probability == stream.finish().calls[0].probability


def test_the_whole_calls_of_a_turn_that_is_cut_short_wait_for_it_to_be_resumed(tmp_path):
    first, second = (f"\n{json.dumps({'name': name, 'arguments': {}})}\n" for name in "ab")
    pieces = ["<tool_call>", first, "</tool_call>", "\n", "<tool_call>", second, "</tool_call>"]
    runs = []

    def a():
        runs.append("a")

    def b():
        runs.append("b")

    settings = {**ONCE, "frequency_penalty": 2, "will_resume": True, "max_tokens": 5}
    with thimble.Model(scripted(tmp_path / "source", pieces), context=4096) as model:
        stream = model.stream("Go", tools=[a, b], **settings)
        reply = stream.finish()
        assert (reply.stop, reply.calls, runs) == ("length", [thimble.Call("a", {})], [])
        assert [message["role"] for message in reply.messages] == ["user", "assistant"]
        for more in ([], [{"role": "user", "content": "And?"}]):
            assert model.chat(reply.messages + more, tools=[a, b], max_tokens=1).stop == "length"
        whole = model.resume(stream.save(), tools=[a, b], max_tokens=30).finish()
        assert runs[:2] == ["a", "b"]
        assert [(call.name, call.has_run) for call in whole.calls] == [(n, True) for n in runs]


def test_the_thoughts_of_two_turns_are_parted(tmp_path):
    call = ["<tool_call>", f"\n{json.dumps(CALL)}\n", "</tool_call>"]
    path = scripted(tmp_path / "source", ["<think>", "\nHmm.\n", "</think>", *call])
    with thimble.Model(path, context=4096) as model:
        reply = model.chat("Go", tools=[tool_that(str)], thinking=True, **ONCE)
    assert reply.thought == "Hmm.\n\nHmm." and not reply.text.startswith("\n")


@pytest.mark.filterwarnings("error")
def test_a_tool_that_has_not_done_its_work_when_it_returns_is_an_error(caller):
    async def waits(): ...

    async def waits_and_yields():
        yield

    def yields():
        yield

    for does, words in ((waits, "async"), (waits_and_yields, "async"), (yields, "generator")):
        with pytest.raises(TypeError, match=f"the tool go .*{words}"):
            caller.chat("Go", tools=[tool_that(does)], **ONCE)
        with pytest.raises(TypeError, match=f"the tool {does.__name__} .*{words}"):
            caller.stream("Go", tools=[does])

    @functools.wraps(waits)
    def waited_for():
        return asyncio.run(waits())

    assert caller.chat("Go", tools=[waited_for], must_call=True, **LONG).calls[0].has_run


def test_defaults_that_json_cannot_hold_still_reach_the_function(caller):
    def go(
        to: str,
        day: str,
        default: Annotated[float, pydantic.Field(le=math.inf, examples=[math.nan, 1])] = math.inf,
        span: tuple[float, float] = (0, -math.inf),
    ):
        return default, span

    assert caller.chat("Go", tools=[go], **ONCE).calls[0].result == (math.inf, (0, -math.inf))
    assert schema_of(go)[1]["properties"]["default"] == {"type": "number", "examples": [1]}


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

    def größe(): ...

    def unknown(thing: "Missing"): ...  # noqa: F821

    def unbounded(size: Annotated[float, pydantic.Field(le=math.nan)]): ...

    def odd():
        "A NUL: \0"

    for tools, kind, words in (
        ([later], TypeError, "async"),
        ([opaque], TypeError, "opaque"),
        ([1], TypeError, "a function"),
        (later, TypeError, "a list"),
        ([tool_that(str), tool_that(int)], ValueError, "two tools are named go"),
        ([lambda: 1], thimble.ArgumentError, "<lambda>.*name"),
        ([größe], thimble.ArgumentError, "größe.*name"),
        ([unknown], TypeError, "unknown.*Missing"),
        ([unbounded], thimble.ArgumentError, "unbounded"),
        ([odd], thimble.ArgumentError, "odd.*NUL"),
    ):
        with pytest.raises(kind, match=words):
            caller.chat("Go", tools=tools)
