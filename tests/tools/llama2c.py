"""Writes seeded checkpoints and tokenizers in llama2.c's formats."""

import struct
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

PROSE = Path(__file__).parents[1] / "fixtures" / "prose.txt"
BOS, EOS = 1, 2
FIRST_PIECE = 3 + 256  # after <unk>, BOS, EOS and the bytes
NORMS = ("attention_norm", "ffn_norm", "norm")


@dataclass(frozen=True)
class Sizes:
    """In the order of a checkpoint's header. The defaults are those of stories260K."""

    hidden: int = 64
    ffn: int = 172
    layers: int = 5
    heads: int = 8
    kv_heads: int = 4
    vocabulary: int = 512
    context: int = 512

    @property
    def head_size(self):
        return self.hidden // self.heads


STORIES_260K = Sizes()


def seeded_weights(sizes=STORIES_260K, *, seed=0, tied=True):
    """By llama2.c's names, with the layers as the first axis.

    The model's text is nonsense, but it is valid UTF-8 and does not end by itself: control and byte
    tokens have short rows, so they are never the likeliest.
    """
    random = np.random.default_rng(seed)
    layers, hidden, kv = sizes.layers, sizes.hidden, sizes.kv_heads * sizes.head_size

    def matrix(*shape, gain=1.0):
        return gain * random.standard_normal(shape) / np.sqrt(shape[-1])

    def norm(*shape):
        return 1 + 0.2 * random.standard_normal(shape)

    def tokens():
        rows = matrix(sizes.vocabulary, hidden, gain=2)
        rows[:FIRST_PIECE] *= 0.1
        return rows

    weights = {
        "tok_embeddings": tokens(),
        "attention_norm": norm(layers, hidden),
        "wq": matrix(layers, hidden, hidden, gain=1.5),
        "wk": matrix(layers, kv, hidden),
        "wv": matrix(layers, kv, hidden),
        "wo": matrix(layers, hidden, hidden, gain=0.3),
        "ffn_norm": norm(layers, hidden),
        "w1": matrix(layers, sizes.ffn, hidden),
        "w2": matrix(layers, hidden, sizes.ffn, gain=0.5),
        "w3": matrix(layers, sizes.ffn, hidden),
        "norm": norm(hidden),
    }
    if not tied:
        weights["output"] = tokens()
    return {name: tensor.astype("<f4") for name, tensor in weights.items()}


def in_groups(matrix, group):
    """Version 2's int8s, and a scale for each group."""
    groups = matrix.reshape(-1, group)
    scales = np.abs(groups).max(axis=1, keepdims=True) / 127
    return np.round(groups / scales).astype("i1"), scales.astype("<f4")


def write_checkpoint(path, sizes, weights, *, version=0, group=8):
    """Version 0 is the legacy format."""
    tied = "output" not in weights
    vocabulary = sizes.vocabulary if tied or version > 0 else -sizes.vocabulary
    header = struct.pack(
        "<7i", sizes.hidden, sizes.ffn, sizes.layers, sizes.heads, sizes.kv_heads, vocabulary,
        sizes.context,
    )  # fmt: skip
    if version == 0:
        unread_rope = np.zeros(sizes.context * sizes.head_size, "<f4")
        tensors = [tensor for name, tensor in weights.items() if name != "output"] + [unread_rope]
        tensors += [] if tied else [weights["output"]]
    else:
        header = b"24ka" + struct.pack("<i", version) + header + bytes([tied])
        header = (header + struct.pack("<i", group if version == 2 else 0)).ljust(256, b"\0")
        tensors = [weights[name] for name in NORMS]
        for name in (name for name in weights if name not in NORMS):
            for matrix in weights[name].reshape(-1, *weights[name].shape[-2:]):
                tensors += in_groups(matrix, group) if version == 2 else [matrix]
    Path(path).write_bytes(header + b"".join(tensor.tobytes() for tensor in tensors))
    return Path(path)


def learn_pieces(count):
    """Merges that are learnt from the fixtures' prose, best first, and then single characters."""
    characters = [chr(code) for code in range(32, 127)] + ["é", "™"]
    words = [list(" " + word) for word in PROSE.read_text("utf-8").split() if word.isascii()]
    merged = []
    while len(merged) + len(characters) < count:
        pairs = Counter(pair for word in words for pair in pairwise(word))
        (left, right), _ = pairs.most_common(1)[0]
        if left + right not in merged:
            merged.append(left + right)
        for word in words:
            for at in range(len(word) - 1):
                if word[at : at + 2] == [left, right]:
                    word[at : at + 2] = [left + right]
    return (merged + characters)[:count]


def write_tokenizer(path, vocabulary=512):
    fixed = ["<unk>", "\n<s>\n", "\n</s>\n", *(f"<0x{byte:02X}>" for byte in range(256))]
    scored = [(0, piece) for piece in fixed]
    scored += [(-rank, piece) for rank, piece in enumerate(learn_pieces(vocabulary - FIRST_PIECE))]
    entries = [(score, piece.encode()) for score, piece in scored]
    body = b"".join(struct.pack("<fI", score, len(text)) + text for score, text in entries)
    Path(path).write_bytes(struct.pack("<I", max(len(text) for _, text in entries)) + body)
    return Path(path)


def write_seeded(folder, sizes=STORIES_260K, *, seed=0, tied=True, version=0):
    """Returns the paths of a checkpoint and its tokenizer, for

    thimble pack CHECKPOINT --tokenizer TOKENIZER -o FILE
    """
    weights = seeded_weights(sizes, seed=seed, tied=tied)
    return (
        write_checkpoint(Path(folder) / "stories.bin", sizes, weights, version=version),
        write_tokenizer(Path(folder) / f"tok{sizes.vocabulary}.bin", sizes.vocabulary),
    )
