"""SmolLM2-135M-Instruct, downloaded and packed once. Skipped offline, except in CI."""

import json
import os
import random
import subprocess

import pytest
from command import BIN, FIXTURES, REAL_MODEL, ROOT, SCALE, result, thimble
from tokenizers import Tokenizer

fully_packed = pytest.mark.skipif(SCALE == 1, reason="`pack` is slow; run tools/test.sh --long")


def test_it_knows_the_capital_of_france(real):
    question = "What is the capital of France?"
    reply = result("run", real, "-p", question, "--temp", 0, "--kv-quant", "tq4", "-t", 2, "-n", 12)
    assert "Paris" in reply["text"]
    assert reply["backend"] == result("doctor")["backend"]
    assert b"Paris" in subprocess.check_output([BIN / "answer", real, question])


def test_the_c_example_makes_a_call_and_a_choice(real):
    call, choice = subprocess.check_output([BIN / "call", real], text=True).splitlines()
    assert call == "turn_on(kitchen)"
    assert choice.startswith("Paris, with a probability of ") and float(choice.split()[-1]) > 0.5
    assert len((ROOT / "tests/examples/call.c").read_text().splitlines()) < 60


def test_every_backend_gives_the_same_bits(real):
    ask = ("run", real, "--raw", "-p", "The capital of", "--temp", 0, "-n", 2)
    assert result(*ask)["logits_hash"] == result(*ask, "--backend", "scalar")["logits_hash"]


def test_its_arena_is_small(real):
    plan = result("plan", real, "-c", 8192, "--batch", 32, "--kv-quant", "tq4", "-t", 4)
    assert plan["arena_bytes"] - plan["kv_bytes"] < 1.5 * 2**20
    assert plan["kv_bytes"] * 8 / (8192 * 30 * 3 * 64 * 2) == plan["kv_bits_per_value"] <= 4.3


def test_token_ids_equal_those_of_tokenizers(real):
    theirs = Tokenizer.from_pretrained(REAL_MODEL)
    theirs.encode_special_tokens = True
    atoms = json.loads((FIXTURES / "awkward.json").read_text())
    text = (FIXTURES / "prose.txt").read_text() + "".join(random.Random(1).choices(atoms, k=20000))
    assert result("tokenize", real, stdin=text.encode())["tokens"] == theirs.encode(text).ids


def test_a_compressed_cache_stays_close_to_f16(real):
    text = FIXTURES / "prose.txt"
    auto = result("eval", "kl", real, "-f", text, "-c", 512, "--chunks", 1, "--also", "2.75")
    assert 0 < auto["kl_mean"] <= 0.012
    assert 0 < auto["recall_kl"] <= 0.015
    assert auto["kl_mean"] < auto["also"][0]["kl_mean"] <= 0.025
    assert "harms" in thimble("run", real, "-p", "Hi", "-n", 1, "--kv-quant", "tq2")[1]


@fully_packed
def test_the_default_weights_are_small_and_close_to_f16(real):
    plan = result("plan", real)
    assert plan["weights_bytes"] <= 112e6
    assert 0 < plan["weights_kl"] <= 0.01 and plan["total_kl"] <= 0.02


def test_the_default_cache_is_a_fifth_of_f16s_and_no_larger_than_in_0_1_0(real):
    def plan(context, *flags):
        return result("plan", real, "-c", context, "-t", 2, *flags)

    assert plan(2048)["kv_bits_per_value"] <= 3.4
    assert plan(8192)["arena_bytes"] <= 0.23 * plan(8192, "--kv-quant", "f16")["arena_bytes"]
    # That version's arena grew in a line between these two sizes.
    for context in (256, 384, 512, 1024, 1536, 8192):
        old = 2_841_984 + (63_549_376 - 2_841_984) * (context - 256) / (8192 - 256)
        assert plan(context)["arena_bytes"] <= old
    assert plan(8192)["checkpoints"] == result("plan", real, "--memory", "16M")["checkpoints"]


def test_a_password_survives_the_prefix_cache(real):
    environment = {**os.environ, "THIMBLE_TEST_MODEL": str(real)}
    assert subprocess.run([BIN / "real_model_tests"], env=environment, check=False).returncode == 0


def test_it_generates_through_each_simulator(real):
    environment = {**os.environ, "THIMBLE_TEST_MODEL": str(real)}
    subprocess.run([BIN / "real_accelerator_tests"], env=environment, check=True)
