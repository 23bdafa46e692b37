"""Probabilities, penalties, biases and loops, as the server's clients ask for them and get them."""

import numpy as np
import openai
import pytest
from command import FIXTURES, result
from models import scripted
from server import CHAT, RESPONSES, Server, user
from tokenizers import Tokenizer

COMPLETIONS = "/v1/completions"
TOKENIZER = Tokenizer.from_file(str(FIXTURES / "llama" / "tokenizer.json"))
ASK = {"messages": user("Hello"), "max_tokens": 12, "temperature": 0}


@pytest.fixture(scope="module")
def server(model):
    with Server(model, "-c", 1024) as running:
        yield running


@pytest.fixture(scope="module")
def reference(model, tmp_path_factory):
    """The reply to ASK, and the log-softmax that each of its tokens was drawn from."""
    path = tmp_path_factory.mktemp("logits") / "logits.npy"
    run = result("run", model, "-c", 1024, "-p", "Hello", "-n", 12, "--temp", 0, "--logits", path)
    logits = np.load(path)[run["prompt_tokens"] - 1 :][:12].astype(np.float64)
    return run, logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


def text_of(entries):
    return b"".join(bytes(entry["bytes"]) for entry in entries).decode(errors="replace")


def test_logprobs_are_the_softmax_of_the_logits(server, reference):
    run, rows = reference
    ask = {**ASK, "logprobs": True, "top_logprobs": 3}
    reply = server.post(ask)
    openai.types.chat.ChatCompletion.model_validate(reply)
    choice = reply["choices"][0]
    entries = choice["logprobs"]["content"]
    expected = rows[range(12), run["tokens"]]
    assert [entry["logprob"] for entry in entries] == pytest.approx(expected, abs=1e-4)
    assert choice["reply_logprob"] == pytest.approx(expected.sum(), abs=1e-3)
    assert text_of(entries) == choice["message"]["content"] == run["text"]
    for entry, row in zip(entries, rows, strict=True):
        likeliest = [other["logprob"] for other in entry["top_logprobs"]]
        assert likeliest == pytest.approx(np.sort(row)[:-4:-1], abs=1e-4)
        assert entry["top_logprobs"][0]["bytes"] == entry["bytes"]

    streamed = [chunk["choices"][0]["logprobs"] for chunk in server.stream(ask)]
    assert [entry for each in streamed if each for entry in each["content"]] == entries
    assert server.post(ASK)["choices"][0]["logprobs"] is None

    ask = {"input": "Hello", "max_output_tokens": 12, "temperature": 0, "top_logprobs": 3}
    assert server.post(ask, RESPONSES)["output"][0]["content"][0]["logprobs"] == entries
    deltas = [event for event in server.stream(ask, RESPONSES) if "delta" in event]
    assert [entry for event in deltas for entry in event["logprobs"]] == entries


def test_a_token_that_is_part_of_a_character_has_its_bytes(server, model):
    form = {"type": "json_object", "schema": {"const": "鯨é"}}
    (backslash,) = result("tokenize", model, "-p", "\\")["tokens"]
    reply = server.chat(response_format=form, logprobs=True, logit_bias={backslash: -100})
    choice = reply["choices"][0]
    entries = choice["logprobs"]["content"]
    assert text_of(entries) == choice["message"]["content"] == '"鯨é"'
    assert entries[1]["token"].startswith("bytes:\\xe9") and entries[1]["top_logprobs"] == []


def test_a_completion_has_logprobs_in_columns(server):
    ask = {"prompt": "Thé reef", "logprobs": 2, "temperature": 2, "seed": 3, "top_k": 0}
    reply = server.post(ask, COMPLETIONS)
    openai.types.Completion.model_validate(reply)
    columns = reply["choices"][0]["logprobs"]
    assert len(columns["tokens"]) == 16 and columns["text_offset"][0] == len("Thé reef")
    assert sum(columns["token_logprobs"]) == pytest.approx(reply["choices"][0]["reply_logprob"])
    for token, logprob, top in zip(*list(columns.values())[:3], strict=True):
        assert top[token] == logprob and len(top) in (2, 3)
    chunks = [chunk["choices"][0]["logprobs"] for chunk in server.stream(ask, COMPLETIONS)]
    for name, column in columns.items():
        assert [value for chunk in chunks if chunk for value in chunk[name]] == column

    ask = {"prompt": "Say", "logprobs": 0, "response_format": {"type": "json_object"}}
    ask["response_format"]["schema"] = {"const": "a reef"}
    choice = server.post(ask, COMPLETIONS)["choices"][0]
    whole, columns = "Say" + choice["text"], choice["logprobs"]
    assert "".join(columns["tokens"]) == '"a reef"'
    assert all(map(whole.startswith, columns["tokens"], columns["text_offset"]))


def test_logprobs_are_those_of_the_answer_alone(tmp_path):
    pieces = ["<think>", "\nHm.\n", "</think>", "\n\n", "th", "is", " EN", "D"]
    with Server(scripted(tmp_path / "source", pieces), "-c", 1024) as server:

        def tokens(**body):
            reply = server.chat(logprobs=True, **body)
            assert reply["usage"]["completion_tokens_details"]["reasoning_tokens"] in (2, 3)
            return [entry["token"] for entry in reply["choices"][0]["logprobs"]["content"]]

        assert tokens() == tokens(stop="this ENTRY") == pieces[4:]
        assert tokens(stop=" END") == ["th", "is"]


def test_a_bias_forces_or_bans_a_token(server):
    first = server.tokens(temperature=0)[0]
    assert first not in server.tokens(temperature=0, logit_bias={first: -100})
    assert server.tokens(logit_bias={300: 100}, max_tokens=5) == [300] * 5


@pytest.mark.parametrize("penalty", ["presence_penalty", "frequency_penalty"])
def test_a_penalty_is_taken_from_the_tokens_so_far(server, penalty):
    ask = {"prompt": "The reef", "temperature": 0, "max_tokens": 40, "return_token_ids": True}
    plain, drawn = (
        server.post({**ask, penalty: amount, "allow_loops": True}, COMPLETIONS)["choices"][0]
        for amount in (0, -1.5)
    )
    assert plain["token_ids"] != drawn["token_ids"]
    # Each token must be the best of what the model gave, once the penalty is applied by hand.
    prompt, reply = TOKENIZER.encode("The reef").ids, drawn["token_ids"]
    for count in range(0, len(reply), 3):
        best = max(
            {*reply[: count + 1], plain["token_ids"][0]},
            key=lambda token: (
                logprob_of(server, prompt + reply[:count], token)
                + 1.5 * min(reply[:count].count(token), 1 if penalty == "presence_penalty" else 99)
            ),
        )
        assert best == reply[count]


def logprob_of(server, prompt, token):
    ask = {"prompt": prompt, "max_tokens": 1, "logit_bias": {token: 100}, "logprobs": 0}
    return server.post(ask, COMPLETIONS)["choices"][0]["reply_logprob"]


def test_choices_come_with_their_probabilities(server, model):
    choices = ["yes", "no", "not now"]
    flags = [word for choice in choices for word in ("--choice", choice)]
    alone = result("run", model, "-c", 1024, "-p", "Hello", "--temp", 0, *flags)
    ask = {**ASK, "guided_choice": [*choices, "no"]}
    choice = server.post(ask)["choices"][0]
    shares = choice["choice_probabilities"]
    assert shares == pytest.approx(alone["choice_probabilities"]) and [*shares] == choices
    assert sum(shares.values()) == pytest.approx(1)
    assert choice["message"]["content"] == max(shares, key=shares.get)
    assert server.stream(ask)[-1]["choices"][0]["choice_probabilities"] == shares
    response = server.post({"input": "Hello", "guided_choice": choices}, RESPONSES)
    assert response["choice_probabilities"] == shares
    scored = server.post({**ask, "logprobs": True})["choices"][0]
    assert text_of(scored["logprobs"]["content"]) == scored["message"]["content"]


def test_a_loop_ends_in_a_way_that_clients_accept_and_can_tell_apart(server):
    stuck = {"logit_bias": {300: 100}}
    reply = server.chat(max_tokens=900, **stuck)
    openai.types.chat.ChatCompletion.model_validate(reply)
    choice = reply["choices"][0]
    assert (choice["finish_reason"], choice["stop_reason"]) == ("length", "loop")
    count = len(choice["token_ids"]) + 20
    choice = server.chat(max_tokens=count, allow_loops=True, **stuck)["choices"][0]
    assert (choice["finish_reason"], choice["stop_reason"]) == ("length", "length")
    response = server.post({"input": "Hello", **stuck}, RESPONSES)
    openai.types.responses.Response.model_validate(response)
    assert (response["status"], response["stop_reason"]) == ("incomplete", "loop")


def test_llama_cpps_names_are_understood(server):
    penalized = server.tokens(repetition_penalty=9, temperature=0)
    assert server.tokens(repeat_penalty=9, temperature=0) == penalized
    assert penalized != server.tokens(temperature=0)
    for cache_prompt in (True, False):
        usage = server.chat(cache_prompt=cache_prompt)["usage"]
        assert (usage["prompt_tokens_details"]["cached_tokens"] > 0) == cache_prompt
    for path, prompt in ((CHAT, {"messages": user("a")}), (COMPLETIONS, {"prompt": "a"})):
        reply = server.post({**prompt, "max_tokens": -1, "ignore_eos": True}, path)
        assert reply["choices"][0]["stop_reason"] == "context"


def test_hints_that_no_model_here_takes_change_nothing(server):
    hints = {"verbosity": "low", "prompt_cache_options": {"ttl": "30m"}, "reasoning_effort": "high"}
    named = [{"role": "user", "name": "Ada", "content": "Hello"}]
    assert server.tokens(messages=named, **hints) == server.tokens()
