"""Stock clients against SmolLM2-135M-Instruct. They are given a base URL and a key, and no other
setting. The server has its own defaults too, but for a seed."""

import datetime
import json
import math
import os
import socket
import uuid
from typing import Annotated, Literal

import openai
import pydantic
import pytest
from home_tools import HOME_TOOLS
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from pydantic_ai import Agent
from server import Server, user

MODEL = "local"
QUESTION = "What is the capital of France?"
SENTENCE = "Ada is 36 years old. Give her name and age."
# A model this small calls a tool only if it is told to in its own words, or has seen it done.
ERRAND = "Make a <tool_call> for the weather in Oslo."
FORECAST = "It is 23 degrees and sunny in Oslo."


class Person(pydantic.BaseModel):
    name: str
    age: int


@pytest.fixture(scope="module")
def server(real):
    with Server(real, "--seed", 1, "--api-key", "sesame") as running:
        yield running


@pytest.fixture(autouse=True)
def only_the_server(server, monkeypatch):
    """Points every client at the server. A test fails if one looks for any other address."""
    for name in list(os.environ):
        if name.upper().startswith(("OPENAI", "LANGCHAIN", "LANGSMITH", "LOGFIRE", "OTEL")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "sesame")
    strays = []

    def guarded(function, address_of):
        def call(*args, **options):
            if (address := address_of(args)) != ("127.0.0.1", server.port):
                strays.append(address)
                raise OSError("only the server may be reached")
            return function(*args, **options)

        return call

    monkeypatch.setattr(socket, "getaddrinfo", guarded(socket.getaddrinfo, lambda args: args[:2]))
    monkeypatch.setattr(socket.socket, "connect", guarded(socket.socket.connect, lambda a: a[1]))
    yield
    assert strays == []


def test_openai_chats_with_logprobs():
    create = openai.OpenAI().chat.completions.create
    choice = create(model=MODEL, messages=user(QUESTION), logprobs=True, top_logprobs=2).choices[0]
    tokens = choice.logprobs.content
    assert b"".join(bytes(token.bytes) for token in tokens).decode() == choice.message.content
    paris = next(token for token in tokens if token.token == " Paris")
    assert math.exp(paris.logprob) > 0.5 > math.exp(paris.top_logprobs[1].logprob)


def test_openai_parses_what_pydantic_describes():
    class Walk(pydantic.BaseModel):
        kind: Literal["walk"]

    class Train(pydantic.BaseModel):
        kind: Literal["train"]
        platform: int = pydantic.Field(ge=1, le=9)

    class Visit(pydantic.BaseModel):
        day: datetime.date
        starts: datetime.time
        booked: datetime.datetime
        ticket: uuid.UUID
        code: str = pydantic.Field(pattern=r"^[A-Z]{2}-\d{3}$")
        minutes: int = pydantic.Field(multiple_of=15, gt=0, le=120)
        rooms: set[Literal["hall", "garden"]]
        travel: Annotated[Walk | Train, pydantic.Field(discriminator="kind")]

    ask = user("Write this visit as JSON. Its day is 2031-05-17, and its code is QX-204.")
    reply = openai.OpenAI().chat.completions.parse(model=MODEL, messages=ask, response_format=Visit)
    visit = reply.choices[0].message.parsed
    assert (visit.day, visit.code) == (datetime.date(2031, 5, 17), "QX-204")


def test_openai_responds_whole_streamed_and_parsed():
    responses = openai.OpenAI().responses
    whole = responses.create(model=MODEL, instructions="Be brief.", input=QUESTION)
    assert whole.status == "completed" and "Paris" in whole.output_text
    with responses.stream(model=MODEL, instructions="Be brief.", input=QUESTION) as stream:
        pieces = [event.delta for event in stream if event.type == "response.output_text.delta"]
        assert "".join(pieces) == stream.get_final_response().output_text == whole.output_text
    parsed = responses.parse(model=MODEL, input=SENTENCE, text_format=Person).output_parsed
    assert parsed == Person(name="Ada", age=36)


def test_langchain_invokes_and_streams():
    model = ChatOpenAI()
    reply = model.invoke([HumanMessage(QUESTION, name="Ada")])
    assert "Paris" in reply.content and reply.usage_metadata["output_tokens"] > 1
    pieces = [chunk.content for chunk in model.stream(QUESTION)]
    assert len(pieces) > 3 and "".join(pieces) == reply.content


# LangChain's default model name makes it ask through a tool. With any other it sends a schema.
@pytest.mark.filterwarnings("ignore:Cannot use method='json_schema'")
@pytest.mark.parametrize("name", [{}, {"model": MODEL}])
def test_langchain_gives_structured_output(name):
    model = ChatOpenAI(**name).with_structured_output(Person)
    assert model.invoke(SENTENCE).age == 36


def test_langchain_calls_a_tool():
    @tool
    def get_weather(city: str) -> str:
        """The weather in a city now."""
        return FORECAST

    model = ChatOpenAI().bind_tools([get_weather])
    messages = [HumanMessage(ERRAND)]
    messages.append(model.invoke(messages))
    calls = messages[-1].tool_calls
    assert calls[0]["args"] == {"city": "Oslo"}
    messages += [get_weather.invoke(call) for call in calls]
    assert "23" in model.invoke(messages).content


def test_pydantic_ai_answers_whole_and_streamed():
    agent = Agent(f"openai:{MODEL}")
    whole = agent.run_sync(QUESTION)
    assert "Paris" in whole.output and whole.response.provider_response_id.startswith("resp_")
    assert "".join(agent.run_stream_sync(QUESTION).stream_text(delta=True)) == whole.output


def test_pydantic_ai_gives_an_output_type():
    agent = Agent(f"openai:{MODEL}", output_type=Person)
    assert agent.run_sync(SENTENCE).output.age == 36


def test_pydantic_ai_calls_a_tool():
    agent, asked = Agent(f"openai:{MODEL}"), []

    @agent.tool_plain
    def get_weather(city: str) -> str:
        """The weather in a city now."""
        asked.append(city)
        return FORECAST

    assert "23" in agent.run_sync(ERRAND).output
    assert set(asked) == {"Oslo"}


def test_home_assistants_request_gets_a_call_that_fits():
    def respond(items):
        ask = {"model": MODEL, "input": items, "tools": HOME_TOOLS, "user": "a-conversation"}
        ask |= {"max_output_tokens": 3000, "temperature": 1.0, "top_p": 1.0, "store": False}
        *_, last = openai.OpenAI().responses.create(stream=True, **ask)
        assert last.type == "response.completed"
        return last.response

    def said(role, text):
        return {"type": "message", "role": role, "content": text}

    def done(key):
        return {"type": "function_call_output", "call_id": key, "output": '{"success": true}'}

    earlier = {"type": "function_call", "name": "HassStartTimer", "arguments": '{"minutes": 9}'}
    items = [said("developer", "You run a home."), said("user", "Start a timer for 9 minutes.")]
    items += [{**earlier, "call_id": "a"}, done("a"), said("assistant", "It has started.")]
    items.append(said("user", "Start a timer for 5 minutes."))
    calls = [item for item in respond(items).output if item.type == "function_call"]
    assert (calls[0].name, json.loads(calls[0].arguments)) == ("HassStartTimer", {"minutes": 5})
    items += calls + [done(call.call_id) for call in calls]
    usage = respond(items).usage
    assert usage.input_tokens_details.cached_tokens > 0.9 * usage.input_tokens
