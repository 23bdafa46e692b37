"""What the Python package gives, against the command and transformers."""

import json
import logging
import math
import pickle
import random
import subprocess
from typing import Literal

import command
import llama2c
import numpy as np
import pydantic
import pytest
from command import FIXTURES, result
from hub import fetched
from models import scripted
from package import ENDLESS, run_script, thimble


class Light(pydantic.BaseModel):
    room: Literal["hall", "café"]
    on: bool


@pytest.fixture(scope="module")
def tiny(model):
    with thimble.Model(model, context=1024) as opened:
        yield opened


def expected_of(name):
    return json.loads((FIXTURES / name / "expected.json").read_text())


@pytest.mark.parametrize(
    ("settings", "flags"),
    [
        ({}, ()),
        ({"temperature": 0}, ("--temp", 0)),
        ({"temperature": 1.5, "top_k": 5}, ("--temp", 1.5, "--top-k", 5)),
        ({"temperature": 1, "top_p": 0.3}, ("--temp", 1, "--top-p", 0.3)),
        ({"temperature": 1, "min_p": 0.5}, ("--temp", 1, "--min-p", 0.5)),
        ({"temperature": 0, "repetition_penalty": 2}, ("--temp", 0, "--repeat-penalty", 2)),
        ({"temperature": 0, "presence_penalty": 2}, ("--temp", 0, "--presence-penalty", 2)),
        ({"temperature": 0, "frequency_penalty": -2}, ("--temp", 0, "--frequency-penalty", -2)),
        ({"stop": ["e", "t"]}, ("--stop", "e", "--stop", "t")),
        ({"system": "Be brief."}, ("--system", "Be brief.")),
        ({"raw": True}, ("--raw",)),
    ],
)
def test_a_reply_is_the_commands(tiny, model, settings, flags):
    expected = result("run", model, "-p", "Héllo", "-c", 1024, "-n", 30, "--seed", 3, *flags)
    reply = tiny.chat("Héllo", max_tokens=30, seed=3, **settings)
    assert (reply.text, reply.stop) == (expected["text"], expected["stop_reason"])
    assert reply.prompt_tokens == expected["prompt_tokens"]
    assert "".join(tiny.stream("Héllo", max_tokens=30, seed=3, **settings)) == reply.text


def test_the_seed_is_random_by_default(tiny):
    assert len({tiny.chat("a", temperature=2, max_tokens=20).text for _ in range(4)}) > 1


def test_a_chat_goes_on_from_its_messages_and_reuses_them(tiny):
    first = tiny.chat("Hello " * 120, system="Be brief.", max_tokens=5, **ENDLESS)
    assert [each["role"] for each in first.messages] == ["system", "user", "assistant"]
    more = [*first.messages, {"role": "user", "content": "And?"}]
    second = tiny.chat(more, system="Be brief.", max_tokens=5, **ENDLESS)
    assert second.messages == [*more, {"role": "assistant", "content": second.text}]
    assert second.reused_tokens > 0
    assert pickle.loads(pickle.dumps(second)) == second

    begun = tiny.chat(second.messages, max_tokens=5, **ENDLESS)
    assert begun.messages == [*more, {"role": "assistant", "content": second.text + begun.text}]


def test_a_chat_that_is_too_long_is_refused_or_loses_its_old_turns(tiny):
    turn = [{"role": "user", "content": "Hello " * 40}, {"role": "assistant", "content": "Hi"}]
    chat = [*turn * 20, turn[0]]
    with pytest.raises(thimble.TooLongError, match="context"):
        tiny.chat(chat)
    assert tiny.chat(chat, drop_old_turns=True, max_tokens=3).dropped_messages > 0


def test_a_thought_is_kept_apart_from_the_answer(tmp_path):
    pieces = ["<think>", "\nHmm.\n", "</think>", "\n\nYes."]
    with thimble.Model(scripted(tmp_path / "source", pieces)) as thinker:
        stream = thinker.stream("Well?", temperature=0)
        assert "".join(stream) == "Yes."
        assert (stream.finish().thought, stream.finish().stop) == ("Hmm.", "end")


def test_tokens_are_those_of_transformers(tiny):
    cases = [case for case in expected_of("llama")["texts"] if "<|" not in case["text"]]
    assert len(cases) > 20
    for case in cases:
        assert tiny.tokenize(case["text"]) == case["ids"]
    assert tiny.tokenize("") == []


def test_logprobs_are_those_of_the_raw_logits(tiny, model, tmp_path):
    flags = ("-c", 1024, "-n", 1, "--temp", 0, "--logits", tmp_path / "logits.npy")
    result("run", model, "-p", "Hello", *flags)
    reply = tiny.chat("Hello", max_tokens=6, top_logprobs=3, **ENDLESS)
    logits = np.load(tmp_path / "logits.npy")[reply.prompt_tokens - 1].astype(float)
    expected = logits - np.logaddexp.reduce(logits)
    first = reply.tokens[0]
    assert [token.id for token in first.top] == list(np.argsort(-expected)[:3])
    for token in (first, *first.top):
        assert token.logprob == pytest.approx(expected[token.id], abs=1e-3)
    assert b"".join(token.utf8 for token in reply.tokens).decode(errors="replace") == reply.text
    assert math.log(reply.probability) == pytest.approx(sum(t.logprob for t in reply.tokens))
    assert tiny.chat("Hello", max_tokens=1).probability is None


def test_choices_have_the_commands_probabilities(tiny, model):
    texts = ["yes", "no", "not yet", "oui, café"]
    flags = [word for text in texts for word in ("--choice", text)]
    expected = result("run", model, "-p", "Well?", "-c", 1024, *flags)["choice_probabilities"]
    choice = tiny.choose("Well?", [*texts, "no"])
    assert choice.probabilities == pytest.approx(expected)
    assert choice.probability == choice.probabilities[choice.text]
    assert choice.probability == max(choice.probabilities.values())


def test_a_result_is_parsed_into_its_type(tiny):
    for seed in range(5):
        reply = tiny.chat("Go", result=Light, seed=seed, temperature=1)
        assert reply.value == Light(**json.loads(reply.text))
    assert tiny.chat("Go", result=bool).value in (True, False)
    assert tiny.chat("Go", result={"const": [1, "é"]}).value == [1, "é"]


def test_a_result_that_is_cut_short_or_cannot_be_enforced_is_an_error(tiny):
    with pytest.raises(thimble.IncompleteError, match="length") as raised:
        tiny.chat("Go", result=Light, max_tokens=3)
    assert pickle.loads(pickle.dumps(raised.value)).reply.text.lstrip().startswith("{")
    with pytest.raises(thimble.Error, match=r"\$ref"):
        tiny.chat("Go", result={"$ref": "other.json"})


@pytest.mark.parametrize("shape", [None, list[Light]])
def test_a_reply_that_is_saved_after_any_piece_goes_on_exactly(tiny, shape):
    settings = {**ENDLESS, "max_tokens": 40, "top_logprobs": 1, "frequency_penalty": 1}
    stream = tiny.stream("Go", result=shape, **settings)
    saves, pieces = [stream.save()], []
    for piece in stream:
        pieces.append(piece)
        saves.append(stream.save())
    assert len(pieces) > 1
    for count, saved in enumerate(saves):
        assert list(tiny.resume(saved, result=shape)) == pieces[count:]


def test_a_reply_that_reached_its_limit_goes_on_in_another_process(tiny, model, tmp_path):
    settings = {**ENDLESS, "logprobs": True, "will_resume": True}
    whole = tiny.chat("Go", max_tokens=30, **settings)
    for limit in range(30):
        stream = tiny.stream("Go", max_tokens=limit, **settings)
        assert "".join(stream) + "".join(tiny.resume(stream.save(), max_tokens=30)) == whole.text
    stream = tiny.stream("Go", max_tokens=12, **settings)
    assert stream.finish().stop == "length"
    (tmp_path / "saved").write_bytes(stream.save())
    script = """
        import json
        saved = open(sys.argv[2], "rb").read()
        reply = thimble.Model(name, context=1024).resume(saved, max_tokens=30).finish()
        print(json.dumps([reply.text, reply.logprob, [token.id for token in reply.tokens]]))
    """
    printed = json.loads(run_script(script, model, tmp_path / "saved"))
    assert printed == [whole.text, whole.logprob, [token.id for token in whole.tokens]]


def test_a_saved_reply_that_is_damaged_or_of_another_request_is_refused(tiny):
    stream = tiny.stream("Go", max_tokens=9, **ENDLESS)
    next(stream)
    saved = stream.save()
    with pytest.raises(thimble.Error):
        tiny.resume(saved, result=Light)
    generator = random.Random(1)
    for _ in range(100 * command.SCALE):
        at = generator.randrange(len(saved))
        flipped = saved[:at] + bytes([saved[at] ^ 1 << generator.randrange(8)]) + saved[at + 1 :]
        for damaged in (saved[:at], flipped):
            with pytest.raises(thimble.DamagedError):
                tiny.resume(damaged)


def test_embeddings_and_scores_are_those_of_transformers(private_caches):
    cases = expected_of("bert_embedder")["embeddings"] * 5
    with thimble.Encoder(FIXTURES / "bert_embedder") as encoder:
        vectors = encoder.embed([case["text"] for case in cases])
        assert np.allclose(vectors, [case["values"] for case in cases], atol=0.02)
        assert encoder.embed(cases[2]["text"]) == vectors[2]
        assert (len(vectors[0]), encoder.embed([])) == (encoder.dimensions, [])
        with pytest.raises(thimble.TooLongError):
            encoder.embed("a " * encoder.max_tokens)
        with pytest.raises(thimble.Error):
            encoder.rerank("a", ["b"])

    expected = expected_of("bert_reranker")
    with thimble.Encoder(FIXTURES / "bert_reranker") as encoder:
        scores = encoder.rerank(expected["question"], [each["text"] for each in expected["scores"]])
        assert np.allclose(scores, [each["score"] for each in expected["scores"]], atol=0.05)
        with pytest.raises(thimble.Error):
            encoder.embed("a")


def test_a_model_is_fetched_once_into_the_commands_caches_and_prints_nothing(hub, caplog, capfd):
    reports = []
    with caplog.at_level(logging.INFO, "thimble"):
        opened = thimble.Model("owner/tiny", progress=reports.append)
    assert "downloading owner/tiny/config.json" in caplog.text
    assert {"downloading config.json", "calibrating"} <= {r.stage for r in reports if r.has_ended}
    assert capfd.readouterr() == ("", "")
    assert result("list")["models"][0]["packed_files"] == [str(opened.path)]
    files = fetched(hub)
    assert thimble.Model("owner/tiny").path == opened.path
    assert fetched(hub) == files


def test_a_model_that_cannot_be_had_says_why(hub, model, monkeypatch):
    with pytest.raises(thimble.Error, match="owner/gated is gated: accept its terms"):
        thimble.Model("owner/gated")
    with pytest.raises(thimble.Error, match="is an encoder"):
        thimble.Model(FIXTURES / "bert_embedder")
    with pytest.raises(thimble.Error, match="No such file"):
        thimble.Model("\udcff.thimble")
    with pytest.raises(thimble.Error, match="KV"):
        thimble.Model(model, kv="tq99")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(thimble.NetworkError, match="HF_HUB_OFFLINE"):
        thimble.Model("owner/tiny")


def test_pack_writes_the_commands_bytes(folder, tmp_path):
    ours, theirs, prose = tmp_path / "a.thimble", tmp_path / "b.thimble", FIXTURES / "prose.txt"
    thimble.pack(folder, ours, weights="q5", calibration_text=prose.read_text(), fit=2**21)
    flags = ("--weights", "q5", "--calibrate", prose, "--fit", "2M")
    command.thimble("pack", folder, "-o", theirs, *flags)
    assert ours.read_bytes() == theirs.read_bytes()
    with pytest.raises(ValueError, match="q3 to q8"):
        thimble.pack(folder, ours, weights="q1")
    with pytest.raises(thimble.Error, match="is not a model file"):
        thimble.pack(folder, folder / "config.json")


def test_pack_takes_a_llama2c_checkpoint_with_its_tokenizer(tmp_path):
    checkpoint, tokenizer = llama2c.write_seeded(tmp_path, llama2c.Sizes(layers=1, context=64))
    with pytest.raises(thimble.Error, match="tok512.bin"):
        thimble.pack(checkpoint, tmp_path / "stories.thimble")
    thimble.pack(checkpoint, tmp_path / "stories.thimble", tokenizer=tokenizer, weights="f16")
    assert command.result("plan", tmp_path / "stories.thimble")["vocabulary"] == 512


def test_a_locale_with_a_decimal_comma_changes_nothing(folder, model, tmp_path, monkeypatch):
    subprocess.run(["localedef", "-i", "de_DE", "-f", "UTF-8", tmp_path / "comma"], check=True)
    monkeypatch.setenv("LOCPATH", str(tmp_path))
    script = """
        import locale
        locale.setlocale(locale.LC_ALL, "comma")
        thimble.pack(name, sys.argv[2])
        value = thimble.Model(sys.argv[2], kv="7.5").chat("Go", result={"const": 0.25}).value
        print(locale.str(value))
    """
    source = folder.rename(tmp_path / "source")
    assert run_script(script, source, tmp_path / "ours.thimble") == "0,25\n"
    assert (tmp_path / "ours.thimble").read_bytes() == model.read_bytes()
