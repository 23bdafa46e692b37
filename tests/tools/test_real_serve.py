"""The official OpenAI client against SmolLM2-135M-Instruct. Skipped offline, except in CI."""

import json
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import jsonschema
import openai
import pydantic
import pytest
from server import Server, user

QUESTION = user("What is the capital of France?")
WEATHER = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "description": "The weather in a city now",
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string", "maxLength": 30}},
            "required": ["city"],
        },
    },
}


@pytest.fixture(scope="module")
def client(real):
    with Server(real, "-c", 1024, "--api-key", "sesame", "--name", "local/smol") as server:
        yield openai.OpenAI(base_url=f"{server.url}/v1", api_key="sesame", max_retries=0)


def ask(client, messages=QUESTION, **options):
    options = {"temperature": 0, "max_tokens": 24, **options}
    return client.chat.completions.create(model="local/smol", messages=messages, **options)


def said(reply):
    return reply.choices[0].message.content


def test_chat_whole_and_streamed_with_usage(client):
    whole = ask(client)
    assert "Paris" in said(whole)
    assert ask(client, user("Hello!"), max_tokens=80).choices[0].finish_reason == "stop"
    *chunks, last = ask(client, stream=True, stream_options={"include_usage": True})
    assert len(chunks) > 5 and chunks[0].choices[0].delta.role == "assistant"
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == said(whole)
    assert chunks[-1].choices[0].finish_reason == whole.choices[0].finish_reason
    assert last.usage.total_tokens == whole.usage.total_tokens
    assert last.usage.prompt_tokens_details.cached_tokens == whole.usage.prompt_tokens - 1


def test_stop_length_and_content_parts(client):
    whole = said(ask(client))
    assert said(ask(client, stop=["nowhere", "aris"])) == whole[: whole.index("aris")]
    assert ask(client, max_completion_tokens=2).choices[0].finish_reason == "length"
    parts = [{"type": "text", "text": text} for text in ("Answer this.", "What is two and two?")]
    assert said(ask(client, user(parts))) == said(
        ask(client, user("Answer this.\nWhat is two and two?"))
    )


def test_a_seed_fixes_the_reply_alone_or_in_company(client):
    def story(seed):
        return said(ask(client, user("Tell a story."), temperature=1, seed=seed, max_tokens=16))

    alone = [story(seed) for seed in (-2, 0, 1, 2)]
    assert len(set(alone)) > 1
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(story, (-2, 0, 1, 2))) == alone


def test_a_json_schema_from_pydantic(client):
    class Place(pydantic.BaseModel):
        city: str
        continent: Literal["Africa", "America", "Asia", "Europe"]

    class Answer(pydantic.BaseModel):
        capital: Place
        stars: int | None = pydantic.Field(ge=1, le=5)

    reply = client.chat.completions.parse(
        model="local/smol", messages=QUESTION, response_format=Answer, temperature=0, max_tokens=80
    )
    assert reply.choices[0].message.parsed.capital.city == "Paris"


def test_a_tool_call_and_its_result(client):
    messages = user("What is the weather in Oslo?")
    with client.chat.completions.stream(
        model="local/smol",
        messages=messages,
        tools=[WEATHER],
        tool_choice="required",
        parallel_tool_calls=False,
        temperature=0,
        max_tokens=80,
    ) as stream:
        choice = stream.get_final_completion().choices[0]
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "get_weather")
    arguments = json.loads(call.function.arguments)
    jsonschema.validate(arguments, WEATHER["function"]["parameters"])
    assert "Oslo" in arguments["city"]

    outcome = {
        "role": "tool",
        "tool_call_id": call.id,
        "content": "It is 23 degrees and sunny in Oslo.",
    }
    reply = ask(client, [*messages, choice.message, outcome], tools=[WEATHER], max_tokens=40)
    # So small a model only repeats the result, which shows that it got there.
    assert "23" in said(reply)


def test_models_and_errors(client):
    assert [model.id for model in client.models.list()] == ["local/smol"]
    assert client.models.retrieve("local/smol").object == "model"
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("other")
    with pytest.raises(openai.AuthenticationError):
        ask(client.with_options(api_key="wrong"))
    with pytest.raises(openai.BadRequestError) as caught:
        ask(client, n=2)
    assert (caught.value.code, caught.value.param) == ("unsupported_parameter", "n")
    with pytest.raises(openai.BadRequestError) as caught:
        ask(client, user("word " * 1500), stream=True)
    assert caught.value.code == "context_length_exceeded"


def test_a_reply_goes_on_from_a_last_message_of_the_assistant(client):
    begun = {"role": "assistant", "content": "Three fruits are apple, pear and"}
    assert said(ask(client, [*user("Name three fruits."), begun])) == " banana."
