"""--weights, --fit and --vocabulary."""

import re

import pytest
from command import FIXTURES, failure, result, thimble
from models import copy_fixture, pack

pytestmark = pytest.mark.usefixtures("private_caches")
PROSE = FIXTURES / "prose.txt"


def test_the_default_is_small_and_safe_and_its_label_holds_on_other_text(folder, tmp_path):
    exact = pack(folder, "--weights", "f16").rename(tmp_path / "f16.thimble")
    model = pack(folder)
    plan = result("plan", model)
    assert 3 < plan["weight_bits"] < 7 and 0.002 < plan["weights_kl"] <= 0.008
    assert plan["total_bytes"] == model.stat().st_size + plan["arena_bytes"]

    flags = ("-f", PROSE, "--reference", exact, "--kv-quant", "f16", "--also", "auto")
    measured = result("eval", "kl", model, *flags)
    assert measured["kl_mean"] == pytest.approx(plan["weights_kl"], rel=0.3)
    assert measured["also"][0]["kl_mean"] == pytest.approx(plan["total_kl"], rel=0.3)
    assert "harm" not in thimble("run", model, "-p", "Hi", "-n", 1)[1]


def test_harmful_weights_get_a_warning(folder):
    model = pack(folder, "--weights", "q3")
    for command in (("plan", model), ("run", model, "-p", "Hi", "-n", 1)):
        assert "these weights harm this model" in thimble(*command)[1]


@pytest.mark.parametrize("weights", ["q2", "q9", "2.9", "9", "nan", "4,4", "q4.5"])
def test_other_widths_are_refused(folder, weights):
    command = ("pack", folder, "-o", folder / "m.thimble", "--weights", weights)
    assert "q3 to q8" in failure(*command, status=2)


def least_size(folder, *flags):
    refusal = failure("pack", folder, "-o", folder / "m.thimble", "--fit", "1K", *flags)
    assert not (folder / "m.thimble").exists()
    return int(re.search(r"\((\d+) bytes\)", refusal)[1])


@pytest.mark.parametrize("weights", [(), ("--weights", "q5"), ("--weights", "quick")])
def test_the_size_that_a_refusal_names_is_the_least_that_fits(folder, weights):
    flags = ("-c", 128, *weights)
    least = least_size(folder, *flags)
    assert "--fit" in failure("pack", folder, "-o", folder / "m", "--fit", least - 1, *flags)
    plan = result("plan", pack(folder, "--fit", least, *flags), "-t", 8)
    assert plan["ctx"] == 128 and 0.98 * least < plan["total_bytes"] <= least


def test_more_memory_buys_less_kl(folder):
    least = least_size(folder, "-c", 192)
    kls = []
    for size in (least + 30_000, least + 90_000):
        model = pack(folder, "--fit", size, "-c", 192)
        plan = result("plan", model, "-t", 8)
        assert size - 10_000 < plan["total_bytes"] <= size and plan["kv_kl_measured"]
        assert result("run", model, "-p", "Hi", "-n", 1)["tokens"]
        kls.append(plan["total_kl"])
    assert kls[1] < kls[0] / 4


def test_a_packed_model_fits_by_its_cache_or_its_context(model):
    def plan(*flags):
        return result("plan", model, "-t", 1, *flags)

    usual = plan()
    roomy = plan("--fit", "1G")
    assert roomy["ctx"] == usual["ctx"] and 0 < roomy["kv_kl"] < usual["kv_kl"]

    size = usual["total_bytes"] - 10_000
    shorter, narrower = plan("--fit", size), plan("--fit", size, "-c", usual["ctx"])
    assert shorter["ctx"] < usual["ctx"] and shorter["kv_quant"] == "auto"
    assert narrower["kv_bits_per_value"] < usual["kv_bits_per_value"]
    assert max(shorter["total_bytes"], narrower["total_bytes"]) <= size
    assert plan("--fit", "1G", "--kv-quant", "tq4")["kv_quant"] == "tq4"
    assert "to fit in" in thimble("run", model, "-p", "Hi", "-n", 1, "-t", 1, "--fit", size)[1]
    assert "needs at least" in failure("run", model, "-p", "Hi", "--fit", "100K")
    assert "--fit" in failure("plan", model, "--fit", "1M", "--memory", "1M", status=2)


def test_a_folder_is_packed_quickly_or_else_to_the_fit(folder):
    _, said = thimble("run", folder, "-p", "Hi", "-n", 1)
    assert "thimble pack" in said
    quick = result("plan", folder)
    assert quick["weight_bits"] == pytest.approx(8.5, abs=0.1) and 0 < quick["weights_kl"] < 0.002

    size = least_size(folder, "-c", 64) + 20_000
    fitted = result("plan", folder, "--fit", size, "-c", 64)
    assert fitted["total_bytes"] <= size and fitted["weight_bits"] < 6
    assert "packing" not in thimble("plan", folder)[1]


def test_a_smaller_vocabulary_shrinks_the_file_and_keeps_the_words_asked_for(tmp_path):
    folder = copy_fixture(tmp_path / "source", "qwen3")
    whole = pack(folder, "--weights", "quick").rename(tmp_path / "whole.thimble")
    words = tmp_path / "words.txt"
    words.write_text(PROSE.read_text()[:60])
    model = pack(folder, "--weights", "quick", "--vocabulary", 310, "--keep-text", words)
    assert result("plan", model)["vocabulary"] == 310
    assert model.stat().st_size < whole.stat().st_size

    def count(which, text):
        return len(result("tokenize", which, "-f", text)["tokens"])

    assert count(model, words) == count(whole, words) and count(model, PROSE) > count(whole, PROSE)
    assert result("run", model, "-p", "Hi", "-n", 3)["tokens"]
    assert "another vocabulary" in failure("eval", "kl", model, "-f", PROSE, "--reference", whole)
    assert "alone need" in failure("pack", folder, "-o", model, "--vocabulary", 100)
    assert "--vocabulary" in failure("pack", folder, "-o", model, "--keep-text", words, status=2)
