"""llama2.c's checkpoints and tokenizers, against a plain NumPy model of what its run.c computes."""

import json
import random
import struct

import numpy as np
import pytest
from command import FIXTURES, SANITIZED, SCALE, failure, result, thimble
from llama2c import (
    BOS,
    FIRST_PIECE,
    STORIES_260K,
    Sizes,
    in_groups,
    learn_pieces,
    seeded_weights,
    write_checkpoint,
    write_seeded,
    write_tokenizer,
)

TEXT = "Once upon a time, a café owner kept 12 otters.\nThey swam in the river all day. " * 2
SMALL = Sizes(layers=2, context=160)
GREEDY = ("--temperature", 0, "--kv-quant", "f16")


def reference_logits(sizes, weights, tokens):
    w = {name: tensor.astype(np.float64) for name, tensor in weights.items()}
    count, size = len(tokens), sizes.head_size
    turns = np.exp(1j * np.outer(range(count), 1e4 ** (-np.arange(0, size, 2) / size)))

    def norm(x, weight):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * weight

    def heads(x, turned):
        x = x.reshape(count, -1, size)
        if turned:  # neighbouring channels are one complex number
            x = (x.view(np.complex128) * turns[:, None]).view(np.float64)
        return x.repeat(sizes.heads // x.shape[1], axis=1).transpose(1, 0, 2)

    x = w["tok_embeddings"][tokens]
    for i in range(sizes.layers):
        y = norm(x, w["attention_norm"][i])
        q, k, v = (heads(y @ w[name][i].T, name != "wv") for name in ("wq", "wk", "wv"))
        shares = np.tril(np.exp(q @ k.transpose(0, 2, 1) / np.sqrt(size)))
        mixed = shares / shares.sum(-1, keepdims=True) @ v
        x = x + mixed.transpose(1, 0, 2).reshape(count, -1) @ w["wo"][i].T
        y = norm(x, w["ffn_norm"][i])
        gate = y @ w["w1"][i].T
        x = x + (gate / (1 + np.exp(-gate)) * (y @ w["w3"][i].T)) @ w["w2"][i].T
    return norm(x, w["norm"]) @ w.get("output", w["tok_embeddings"]).T


def reference_tokens(pieces, text):
    """Merges the neighbours that make the best piece, leftmost first. Bytes never merge."""
    ranks = {piece: rank for rank, piece in enumerate(pieces)}
    parts = list(" " + text) if text else []
    while found := [
        (ranks[parts[i] + parts[i + 1]], i)
        for i in range(len(parts) - 1)
        if parts[i] + parts[i + 1] in ranks
    ]:
        _, at = min(found)
        parts[at : at + 2] = [parts[at] + parts[at + 1]]
    return [
        token
        for part in parts
        for token in (
            [FIRST_PIECE + ranks[part]] if part in ranks else [3 + byte for byte in part.encode()]
        )
    ]


@pytest.fixture(scope="module")
def pieces():
    return learn_pieces(512 - FIRST_PIECE)


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return write_tokenizer(tmp_path_factory.mktemp("tokenizer") / "tok512.bin")


@pytest.fixture(scope="module")
def stories(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stories")
    checkpoint, tokenizer = write_seeded(folder)
    thimble("pack", checkpoint, "--tokenizer", tokenizer, "-o", folder / "stories.thimble")
    return folder / "stories.thimble"


def pack_f16(folder, tokenizer, sizes, weights, **form):
    checkpoint = write_checkpoint(folder / "model.bin", sizes, weights, **form)
    packed = folder / "model.thimble"
    thimble("pack", checkpoint, "--tokenizer", tokenizer, "--weights", "f16", "-o", packed)
    return packed


def kl_from(expected, packed, kv):
    path = packed.with_name(f"{kv}.npy")
    thimble("run", packed, "-p", TEXT, "-n", 0, "--kv-quant", kv, "--logits", path)
    theirs, ours = (
        x - np.log(np.exp(x).sum(-1, keepdims=True))
        for x in (expected, np.load(path).astype(float))
    )
    return (np.exp(theirs) * (theirs - ours)).sum(-1).mean()


@pytest.mark.parametrize(("version", "tied"), [(0, True), (0, False), (1, True), (2, False)])
def test_each_format_gives_the_reference_logits(tmp_path, tokenizer, pieces, version, tied):
    weights = seeded_weights(SMALL, tied=tied)
    packed = pack_f16(tmp_path, tokenizer, SMALL, weights, version=version, group=64)
    for name in weights:
        if version == 2 and "norm" not in name:
            codes, scales = in_groups(weights[name], 64)
            weights[name] = (codes * scales).reshape(weights[name].shape)
    expected = reference_logits(SMALL, weights, [BOS, *reference_tokens(pieces, TEXT)])
    assert kl_from(expected, packed, "f16") < 1e-5


@pytest.mark.parametrize("seed", range(SCALE))
@pytest.mark.parametrize("head_size", [4, 8, 12, 16, 24, 40, 48, 96])
def test_any_head_size_and_width_runs(tmp_path, tokenizer, pieces, head_size, seed):
    rng = random.Random(100 * seed + head_size)
    kv_heads = rng.randint(1, 4)
    heads = kv_heads * rng.randint(1, 2)
    sizes = Sizes(heads * head_size, rng.randint(1, 200), 2, heads, kv_heads, context=160)
    weights = seeded_weights(sizes, seed=seed)
    packed = pack_f16(tmp_path, tokenizer, sizes, weights)
    expected = reference_logits(sizes, weights, [BOS, *reference_tokens(pieces, TEXT)])
    assert kl_from(expected, packed, "f16") < 1e-5, sizes
    assert kl_from(expected, packed, "auto") < 0.02, sizes
    channels = result("plan", packed, "--kv-quant", "f16")["kv_bytes"] // (2 * 2 * 2 * 160)
    assert channels == -(-kv_heads * head_size // 16) * 16, sizes


def test_calibrated_weights_stay_near_the_reference_where_every_width_is_padded(tmp_path, pieces):
    sizes = Sizes(hidden=120, ffn=43, layers=2, heads=3, kv_heads=1, context=160)
    checkpoint, tokenizer = write_seeded(tmp_path, sizes)
    packed = tmp_path / "model.thimble"
    thimble("pack", checkpoint, "--tokenizer", tokenizer, "-o", packed)
    tokens = [BOS, *reference_tokens(pieces, TEXT)]
    assert kl_from(reference_logits(sizes, seeded_weights(sizes), tokens), packed, "auto") < 0.04


def test_token_ids_are_the_reference_ids_on_awkward_text(stories, pieces, tmp_path):
    atoms = json.loads((FIXTURES / "awkward.json").read_text())
    # As SentencePiece does, and llama2.c does not, Thimble reads U+2581 as a space.
    awkward = "".join(atoms).replace("▁", "")
    for text in (TEXT, awkward, "  two spaces ", "<s> </s>\n<s>\n<unk> <0x41>"):
        (tmp_path / "text").write_bytes(text.encode())
        tokens = result("tokenize", stories, "-f", tmp_path / "text")["tokens"]
        assert tokens == reference_tokens(pieces, text)


def test_a_story_has_no_first_space_and_ends_at_the_next_bos(tmp_path, tokenizer, pieces):
    # With no layer's output, each token calls up the next one of the story.
    word = next(piece for piece in pieces if piece.startswith(" ") and len(piece) > 2)
    story = [BOS, FIRST_PIECE + pieces.index(word), *(3 + byte for byte in "\nñ".encode()), BOS]
    weights = seeded_weights(SMALL, tied=False)
    weights["wo"][:] = weights["w2"][:] = 0
    weights["norm"][:] = 1
    for i, token in enumerate(story[:-1]):
        weights["tok_embeddings"][token] = np.eye(SMALL.hidden)[i]
        weights["output"][story[i + 1]] = 5 * np.eye(SMALL.hidden)[i]
    packed = pack_f16(tmp_path, tokenizer, SMALL, weights)
    assert result("run", packed, "-p", "", *GREEDY)["text"] == word[1:] + "\nñ"
    assert result("run", packed, "-p", word[1:], *GREEDY)["text"] == "\nñ"


def test_the_shape_of_stories260k_fits_256_kib_with_no_padding(stories):
    assert "4 KV heads of 8" in thimble("plan", stories)[0]
    plan = result("plan", stories, "-c", 512, "--batch", 4)
    assert plan["kv_bits_per_value"] < 8
    assert SANITIZED or plan["arena_bytes"] <= 256 * 1024
    values = 2 * STORIES_260K.layers * STORIES_260K.kv_heads * STORIES_260K.head_size * 512
    assert result("plan", stories, "--kv-quant", "f16")["kv_bytes"] == 2 * values
    assert result("plan", stories, "--kv-quant", "tq4")["kv_bytes"] == 4.5 * values / 8


def test_a_checkpoint_is_packed_on_first_use_and_again_for_another_tokenizer(private_caches):
    checkpoint, tokenizer = write_seeded(private_caches, SMALL)
    run = ("run", checkpoint, "--tokenizer", tokenizer, "-p", "Once", "-n", 8, *GREEDY)
    text, err = thimble(*run)
    assert text.strip() and "packing" in err
    again, err = thimble(*run)
    assert again == text and "packing" not in err
    tokenizer.write_bytes(tokenizer.read_bytes().replace(b"\1\0\0\0~", b"\1\0\0\0\x7f"))
    assert "packing" in thimble(*run)[1]


def test_a_missing_tokenizer_says_what_to_pass(private_caches):
    checkpoint, tokenizer = write_seeded(private_caches, SMALL)
    for command in (("pack", "-o", private_caches / "out"), ("run", "-p", "a"), ("plan",)):
        assert f"--tokenizer {tokenizer}" in failure(command[0], checkpoint, *command[1:])
    tokenizer.unlink()
    assert "--tokenizer FILE, which is usually called tok512.bin" in failure("chat", checkpoint)


def test_files_that_are_cut_or_do_not_match_are_refused_by_name(tmp_path, tokenizer):
    def refusal(checkpoint, vocabulary):
        (tmp_path / "model.bin").write_bytes(checkpoint)
        (tmp_path / "tok.bin").write_bytes(vocabulary)
        flags = ("--tokenizer", tmp_path / "tok.bin", "-o", tmp_path / "out")
        message = failure("pack", tmp_path / "model.bin", *flags)
        assert not (tmp_path / "out").exists()
        return message

    def checkpoint(sizes=SMALL, **form):
        return write_checkpoint(tmp_path / "a", sizes, seeded_weights(sizes), **form).read_bytes()

    legacy, grouped, words = checkpoint(), checkpoint(version=2), tokenizer.read_bytes()
    for whole in (legacy, grouped):
        assert "model.bin: the file is cut short" in refusal(whole[:-1], words)
        assert "model.bin: the file is cut short" in refusal(whole[:40], words)
        assert "model.bin: the file is too long" in refusal(whole + b"\0", words)
    assert "version 3" in refusal(b"24ka\3" + grouped[5:], words)
    assert "sizes in its header" in refusal(grouped[:37] + bytes(4) + grouped[41:], words)
    assert "not a llama2.c checkpoint" in refusal(words, legacy)
    assert "not a llama2.c checkpoint" in refusal(b"", words)
    assert "even" in refusal(checkpoint(Sizes(hidden=56, layers=1)), words)
    not_finite = legacy[:28] + struct.pack("<f", np.nan) + legacy[32:]
    assert "tok_embeddings holds a value that is not finite" in refusal(not_finite, words)

    assert "tok.bin: the tokenizer is cut short" in refusal(legacy, words[:-1])
    assert "tok.bin: this is not a llama2.c tokenizer" in refusal(legacy, legacy)
    assert "tok.bin: this is not a llama2.c tokenizer" in refusal(legacy, b'{"model": {}}')
    other = write_tokenizer(tmp_path / "b", 400).read_bytes()
    assert "400 tokens, but the checkpoint has 512" in refusal(legacy, other)
    assert "only for a llama2.c" in failure("plan", FIXTURES / "llama", "--tokenizer", tokenizer)
