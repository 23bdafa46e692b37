"""Choices, logprobs, penalties, biases and loops, from the command line."""

import math

import numpy as np
import pytest
from command import failure, result, thimble


def token_of(model, text):
    [token] = result("tokenize", model, "-p", text)["tokens"]
    return token


def test_each_choice_gets_a_probability_and_the_likeliest_wins(model):
    ask = ("run", model, "-p", "Well?", "--temp", "0")
    choices = ("--choice", "a", "--choice", "b", "--choice", "a b", "--choice", "a")
    reply = result(*ask, *choices)
    shares = reply["choice_probabilities"]
    assert list(shares) == ["a", "b", "a b"]
    assert sum(shares.values()) == pytest.approx(1)
    assert (reply["text"], reply["stop_reason"]) == (max(shares, key=shares.get), "end")

    printed, notes = thimble(*ask, *choices)
    assert printed == reply["text"] + "\n"
    assert f"{reply['text']} {100 * shares[reply['text']]:.1f}%" in notes


def test_choices_are_the_same_from_a_prefix_file(model, tmp_path):
    ask = ("run", model, "-p", "one two three " * 8, "--choice", "yes", "--choice", "no")
    cold, warm = (result(*ask, "--prefix-cache", tmp_path / "cache") for _ in range(2))
    assert cold["reused_tokens"] == 0 < warm["reused_tokens"]
    assert cold["choice_probabilities"] == warm["choice_probabilities"]


@pytest.mark.parametrize(
    "steering", [("--presence-penalty", "2", "--frequency-penalty", "-1"), ("--choice", "it is so")]
)
def test_logprobs_are_the_softmax_of_the_logits(model, tmp_path, steering):
    path = tmp_path / "logits.npy"
    ask = ("run", model, "-p", "Hi", "-n", "12", "--seed", "1", *steering)
    reply = result(*ask, "--top-logprobs", "3", "--logits", path)
    rows = np.load(path).astype(np.float64)[reply["prompt_tokens"] - 1 :]
    rows -= np.log(np.exp(rows).sum(-1, keepdims=True))
    assert [entry["token"] for entry in reply["logprobs"]] == reply["tokens"]
    for entry, row in zip(reply["logprobs"], rows, strict=True):
        assert entry["logprob"] == pytest.approx(row[entry["token"]], abs=1e-4)
        assert [top["token"] for top in entry["top_logprobs"]] == list(np.argsort(-row)[:3])
    total = math.fsum(entry["logprob"] for entry in reply["logprobs"])
    assert reply["reply_logprob"] == pytest.approx(total)


def test_a_bias_bans_a_token_and_a_penalty_keeps_it_from_coming_twice(model):
    ask = ("run", model, "-p", "Hi", "-n", "20", "--temp", "0", "--ignore-end")
    first = result(*ask)["tokens"][0]
    for spelling in ("=-100", "-100"):
        assert first not in result(*ask, "--logit-bias", f"{first}{spelling}")["tokens"]
    for flag in ("--presence-penalty", "--frequency-penalty"):
        fewer, more = (len(set(result(*ask, flag, by)["tokens"])) for by in ("-2", "2"))
        assert fewer < more


def test_a_loop_is_ended_with_a_warning_unless_it_is_allowed(model):
    ask = ("run", model, "-p", "Hi", "-n", "150", "--logit-bias", f"{token_of(model, 'a')}+100")
    assert result(*ask)["stop_reason"] == "loop"
    assert "--allow-loops" in thimble(*ask)[1]
    assert result(*ask, "--allow-loops")["text"] == "a" * 150


def test_bad_flags_are_refused(model):
    ask = ("run", model, "-p", "Hi")
    for bias in ("5", "5=", "x=1", "5=101", "5=1x", "=1", "99999999999=1"):
        assert "198=-5" in failure(*ask, "--logit-bias", bias, status=2)
    assert "vocabulary" in failure(*ask, "--logit-bias", "1000000=1")
    assert "--json" in failure(*ask, "--logprobs", status=2)
    assert "--top-logprobs" in failure(*ask, "--top-logprobs", "21", status=2)
    assert "--presence-penalty" in failure(*ask, "--presence-penalty", "3", status=2)


def test_the_real_model_knows_a_capital_and_is_let_out_of_a_loop(real):
    ask = ("run", real, "--temp", "0", "-p")
    answers = [f"The capital of France is {city}." for city in ("Rome", "Paris")]
    reply = result(*ask, "What is the capital of France?", *(f"--choice={a}" for a in answers))
    assert reply["choice_probabilities"][answers[1]] > 0.99
    assert result(*ask, "List words that rhyme with cat.", "-n", "500")["stop_reason"] != "length"
