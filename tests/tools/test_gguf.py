"""GGUF files that the gguf package writes, against what that package reads from them."""

import re
import shutil

import gguf
import numpy as np
import pytest
from command import FIXTURES, failure, result, thimble
from gguf import GGMLQuantizationType as Type

WIDTH = 256
ROWS = 48

# Where a block has its f16 scales, and the size that gives weights near 0.05.
SCALES = {
    Type.Q4_0: ([0], 1e-2),
    Type.Q4_1: ([0, 2], 6e-3),
    Type.Q5_0: ([0], 5e-3),
    Type.Q5_1: ([0, 2], 3e-3),
    Type.Q8_0: ([0], 7e-4),
    Type.IQ4_NL: ([0], 7e-4),
    Type.IQ4_XS: ([0], 4e-5),
    Type.Q2_K: ([80, 82], 3e-3),
    Type.Q3_K: ([108], 1e-3),
    Type.Q4_K: ([0, 2], 2e-4),
    Type.Q5_K: ([0, 2], 1e-4),
    Type.Q6_K: ([208], 4e-5),
}

# A group's scale in these is a product, which is rounded to an f16. Factors have up to seven bits,
# so that is exact if the block's scale has only four.
ROUNDED = (Type.IQ4_XS, Type.Q3_K, Type.Q4_K, Type.Q5_K, Type.Q6_K)


def random_blocks(kind, rows, rng):
    if kind not in SCALES:
        return gguf.quantize(rng.normal(0, 0.05, (rows, WIDTH)).astype(np.float32), kind)
    values, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = rng.integers(0, 256, (rows * WIDTH // values, size), dtype=np.uint8)
    places, scale = SCALES[kind]
    for at in places:
        halves = rng.normal(0, scale, (len(blocks), 1)).astype("<f2").view("<u2")
        halves &= 0xFF80 if kind in ROUNDED else 0xFFFF
        blocks[:, at : at + 2] = halves.view(np.uint8)
    return blocks.reshape(rows, -1)


def write_model(path, kind, decoded=False, heads=4, ffn=WIDTH, **splitting):
    """One Llama layer, with a vocabulary of 48 characters."""
    rng = np.random.default_rng(1)
    writer = gguf.GGUFWriter(path, "llama", **splitting)
    writer.add_block_count(1)
    writer.add_context_length(32)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(ffn)
    writer.add_head_count(heads)
    writer.add_tokenizer_model("none" if decoded is None else "gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list([chr(ord("A") + i) for i in range(ROWS)])
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        writer.add_tensor(f"{name}.weight", np.ones(WIDTH, np.float32))
    layer = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    for name in ("token_embd", *(f"blk.0.{part}" for part in layer)):
        rows = {"token_embd": ROWS, "blk.0.ffn_gate": ffn, "blk.0.ffn_up": ffn}.get(name, WIDTH)
        columns = ffn if name == "blk.0.ffn_down" else WIDTH
        blocks = random_blocks(kind, rows, rng)
        if decoded or columns != WIDTH:  # blocks cannot have such a width
            writer.add_tensor(f"{name}.weight", gguf.dequantize(blocks, kind)[:, :columns].copy())
        else:
            writer.add_tensor(f"{name}.weight", blocks, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def logits_of(source, *flags):
    packed, rows = source.with_suffix(".thimble"), source.with_suffix(".npy")
    text = source.with_suffix(".txt")
    text.write_text("ABCDEFGHIJKLMNOP" * 10)
    thimble("pack", source, "-o", packed, "--calibrate", text, "-t", 1, *flags)
    thimble("run", packed, "-p", "THIMBLE", "-n", 0, "--kv-quant", "f16", "--logits", rows)
    return np.load(rows)


@pytest.mark.parametrize("kind", [*SCALES, Type.BF16, Type.F16], ids=lambda kind: kind.name)
def test_each_type_holds_the_weights_that_gguf_decodes(kind, tmp_path):
    source = write_model(tmp_path / "blocks.gguf", kind)
    expected = logits_of(write_model(tmp_path / "floats.gguf", kind, decoded=True))
    error = np.linalg.norm(logits_of(source) - expected) / np.linalg.norm(expected)
    assert error < 0.03  # from rounding the activations
    assert source.with_suffix(".thimble").stat().st_size < 1.17 * source.stat().st_size + 40_000
    assert np.array_equal(logits_of(source, "--weights", "f16"), expected)


@pytest.mark.parametrize("kind", [Type.Q2_K, Type.Q4_1, Type.Q6_K], ids=lambda kind: kind.name)
def test_blocks_are_carried_over_with_small_heads_and_an_odd_width(kind, tmp_path):
    sizes = {"heads": 32, "ffn": 43}
    expected = logits_of(write_model(tmp_path / "floats.gguf", kind, decoded=True, **sizes))
    logits = logits_of(write_model(tmp_path / "blocks.gguf", kind, **sizes))
    assert np.linalg.norm(logits - expected) / np.linalg.norm(expected) < 0.03


def test_a_type_that_is_not_read_is_refused_by_its_name(tmp_path):
    error = failure("pack", write_model(tmp_path / "m.gguf", Type.TQ2_0), "-o", tmp_path / "out")
    named, _, offered = error.partition("only these are read")
    assert "has the type TQ2_0" in named
    assert all(kind.name in offered for kind in SCALES)


def write_parts(folder, kind=Type.Q2_K, tensors=4, **splitting):
    """The 11 tensors, by default in three parts."""
    folder.mkdir()
    write_model(folder / "m.gguf", kind, split_max_tensors=tensors, **splitting)
    return sorted(folder.iterdir())


def packed_bytes(source, tmp_path):
    text, packed = tmp_path / "text", tmp_path / "packed.thimble"
    text.write_text("ABCDEFGHIJKLMNOP" * 10)
    packed.unlink(missing_ok=True)
    thimble("pack", source, "-o", packed, "--calibrate", text, "-t", 1)
    return packed.read_bytes()


@pytest.mark.parametrize(("kind", "bare_first"), [(Type.Q2_K, False), (Type.F16, True)])
def test_any_part_of_a_split_file_packs_as_the_whole_does(kind, bare_first, tmp_path):
    whole = packed_bytes(write_model(tmp_path / "whole.gguf", kind), tmp_path)
    parts = write_parts(tmp_path / "parts", kind, small_first_shard=bare_first)
    assert len(parts) == 3 + bare_first
    for number, part in enumerate(parts):  # as in a hub's cache
        part.symlink_to(part.rename(tmp_path / f"blob{number}"))
    for part in parts:
        assert packed_bytes(part, tmp_path) == whole


def cut_short(part):
    part.write_bytes(part.read_bytes()[:-100])


def put_first_part(part):
    shutil.copy(part.with_name("m-00001-of-00003.gguf"), part)


def put_part_of_another_split(tensors):
    return lambda part: shutil.copy(write_parts(part.parent / "other", tensors=tensors)[1], part)


def put_part_of_a_larger_model(part):
    reader = gguf.GGUFReader(part, "r+")
    reader.fields["split.tensors.count"].parts[-1][0] = 12
    reader.data.flush()


@pytest.mark.parametrize("given", [0, 1, 2])
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda part: part.unlink(), "missing|no such file"),
        (cut_short, "cut short"),
        (lambda part: part.write_text("<!doctype html>"), "not a GGUF file"),
        (put_first_part, "holds part 1 of 3, but is named as part 2 of 3"),
        (put_part_of_another_split(6), "holds part 2 of 2"),
        (put_part_of_another_split(5), "is also in"),
        (put_part_of_a_larger_model, "a model with 1[12] tensors"),
    ],
)
def test_a_bad_part_is_named(spoil, cause, given, tmp_path):
    parts = write_parts(tmp_path / "parts")
    spoil(parts[1])
    error = failure("pack", parts[given], "-o", tmp_path / "out")
    assert parts[1].name in error and re.search(cause, error)


def test_parts_that_leave_tensors_out_are_refused(tmp_path):
    parts = write_parts(tmp_path / "parts")
    shutil.copy(write_parts(tmp_path / "other", tensors=5)[2], parts[2])
    assert "hold 9 tensors in place of 11" in failure("pack", parts[0], "-o", tmp_path / "out")


def test_a_part_needs_its_name_and_a_whole_file_does_not_mind_one(tmp_path):
    first, second, _ = write_parts(tmp_path / "parts")
    renamed = second.rename(tmp_path / "renamed.gguf")
    assert "is part 2 of 3 of a split model" in failure("pack", renamed, "-o", tmp_path / "out")
    write_model(second, Type.Q4_0)
    assert f"{second}: it is a whole GGUF file" in failure("pack", first, "-o", tmp_path / "out")
    assert packed_bytes(second, tmp_path)


@pytest.mark.usefixtures("private_caches")
def test_a_file_with_no_vocabulary_is_planned_and_timed(tmp_path):
    source = write_model(tmp_path / "forme à part", Type.Q4_0, decoded=None)
    assert result("plan", source)["ctx"] == 32
    assert result("bench", source, "-p", 8, "-n", 2, "-r", 1)["decode_tps"] > 0
    assert "no tokenizer" in failure("run", source, "-p", "A")


@pytest.mark.usefixtures("private_caches")
@pytest.mark.parametrize("family", ["qwen3_5", "gemma3"])
def test_a_prefix_file_brings_a_hybrid_back_after_a_restart(family, tmp_path):
    model, prefix = FIXTURES / family / "model.gguf", tmp_path / "prefix"
    system = ("--system", "The exit is behind the stairs. " * 6)
    built = result("prefix", "build", model, *system, "-o", prefix)
    assert built["checkpoints"][-1] == built["tokens"]
    thimble("prefix", "verify", model, prefix)
    ask = ("run", model, *system, "-p", "Where?", "-n", 4, "--temp", 0)
    cached = result(*ask, "--prefix-cache", prefix, "--checkpoints", 0)
    assert cached["reused_tokens"] == built["tokens"]
    assert cached["logits_hash"] == result(*ask)["logits_hash"]
    sizes = [result("plan", model, "--checkpoints", n)["state_bytes"] for n in (0, 2)]
    assert sizes[1] == 3 * sizes[0] > 0
