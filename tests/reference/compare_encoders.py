"""Compare an encoder of the hub, as Thimble packs it, with transformers' float32 run of it.

Prints how many awkward texts have other token ids than the tokenizers library gives them. For an
embedding model it prints the least and the mean cosine, and for a reranker the largest and the mean
difference of the logits. The texts are every twelfth paragraph of a file in SQuAD's format, with
their first questions. It needs torch and transformers, so it is run by hand.

The command has no way to print a reranker's scores, so those come from the shared library.
"""

import argparse
import ctypes
import json
import random
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

ROOT = Path(__file__).parents[2]
LONGEST_PARAGRAPH = 1200  # in characters, so that it fits 512 tokens with a question


class Text(ctypes.Structure):
    _fields_ = (("text", ctypes.c_char_p), ("size", ctypes.c_size_t))


class Memory(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in ("size", "arena", "bytes", "kv", "kv_bytes")]


def aligned(size: int) -> Any:
    room = np.zeros(size + 64, np.uint8)
    return room[-room.ctypes.data % 64 :][:size]


class Reranker:
    def __init__(self, build: Path, packed: Path) -> None:
        self.library = ctypes.CDLL(str(build / "lib" / "libthimble.so"))
        self.file = aligned(packed.stat().st_size)
        self.file[:] = np.fromfile(packed, np.uint8)
        self.handle = (ctypes.c_uint64 * 64)()
        self.call("encoder_open", self.file.ctypes, ctypes.c_size_t(self.file.size))
        done, planned = ctypes.c_bool(), ctypes.c_uint64()
        while not done.value:
            self.call("encoder_verify", ctypes.byref(done))
        self.call("encoder_plan", None, ctypes.byref(planned))
        self.arena = aligned(planned.value)

    def call(self, name: str, *arguments: Any) -> None:
        if status := getattr(self.library, f"thimble_{name}")(self.handle, *arguments, None):
            raise SystemExit(f"thimble_{name} failed with status {status}")

    def score(self, *pair: str) -> float:
        question, text = (Text(part.encode(), len(part.encode())) for part in pair)
        memory = Memory(ctypes.sizeof(Memory), self.arena.ctypes.data, self.arena.size)
        score = ctypes.c_float()
        pointer = ctypes.byref
        self.call("rerank", None, pointer(memory), question, pointer(text), 1, pointer(score))
        return score.value


def thimble(build: Path, *arguments: object, text: str = "") -> Any:
    command = [str(build / "bin" / "thimble"), *map(str, arguments), "--json"]
    return json.loads(subprocess.check_output(command, input=text.encode()))


def awkward_texts() -> list[str]:
    """Each is between two letters, since the command tidies the ends of a file."""
    atoms: list[str] = json.loads((ROOT / "tests/fixtures/awkward.json").read_text())
    rng = random.Random(1)
    mixes = ["".join(rng.choices(atoms, k=rng.randint(2, 8))) for _ in range(300)]
    return [f"a {text} z" for text in atoms + mixes]


def read_pairs(path: Path) -> list[tuple[str, str]]:
    articles = json.loads(path.read_text())["data"]
    paragraphs = [paragraph for article in articles for paragraph in article["paragraphs"]][::12]
    return [(p["qas"][0]["question"], p["context"][:LONGEST_PARAGRAPH]) for p in paragraphs]


def evaluate(model: Any, tokenizer: Tokenizer, text: str, second: str | None = None) -> Any:
    encoded = tokenizer.encode(text, second)
    types = encoded.type_ids if model.config.type_vocab_size > 1 else [0] * len(encoded.ids)
    return model(torch.tensor([encoded.ids]), token_type_ids=torch.tensor([types]))


def compare_embeddings(args: argparse.Namespace, tokenizer: Tokenizer, packed: Path) -> str:
    model = transformers.AutoModel.from_pretrained(args.name, dtype=torch.float32)
    cosines = []
    for text in [text for pair in read_pairs(args.squad) for text in pair] + awkward_texts()[-30:]:
        rows = evaluate(model, tokenizer, text).last_hidden_state[0]
        theirs = (rows[0] if args.first_token else rows.mean(0)).numpy()
        ours = thimble(args.build, "embed", packed, "-f", "-", text=text)["embedding"]
        cosines.append(float(theirs @ ours / np.linalg.norm(theirs)))
    return f"{len(cosines)} cosines: least {min(cosines):.5f}, mean {np.mean(cosines):.5f}"


def compare_scores(args: argparse.Namespace, tokenizer: Tokenizer, packed: Path) -> str:
    """Each paragraph is scored for its own question, and for that of the one before it."""
    kind: Any = transformers.AutoModelForSequenceClassification
    model = kind.from_pretrained(args.name, dtype=torch.float32)
    reranker, pairs = Reranker(args.build, packed), read_pairs(args.squad)
    pairs += [(pairs[number - 1][0], text) for number, (_, text) in enumerate(pairs)]
    theirs = np.array([evaluate(model, tokenizer, *pair).logits.item() for pair in pairs])
    errors = np.abs(theirs - [reranker.score(*pair) for pair in pairs])
    return (
        f"{len(pairs)} logits from {theirs.min():.1f} to {theirs.max():.1f}: "
        f"largest difference {errors.max():.3f}, mean {errors.mean():.3f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="a repository of the hub")
    parser.add_argument("squad", type=Path, help="such as xquad.en.json")
    parser.add_argument("--weights", nargs="+", default=["q8"])
    parser.add_argument("--first-token", action="store_true", help="it is not pooled by the mean")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    args = parser.parse_args()
    torch.set_grad_enabled(False)

    tokenizer = Tokenizer.from_file(hf_hub_download(args.name, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    with tempfile.TemporaryDirectory() as folder:
        packed = Path(folder) / "encoder.thimble"
        for weights in args.weights:
            made = thimble(args.build, "pack", args.name, "--weights", weights, "-o", packed)
            compare = compare_scores if made["kind"] == "reranker" else compare_embeddings
            size = made["weights_bytes"] / 2**20
            print(f"{weights}, {size:.1f} MiB: {compare(args, tokenizer, packed)}")
        texts = awkward_texts()
        wrong = [
            text
            for text in texts
            if thimble(args.build, "tokenize", packed, "-f", "-", text=text)["tokens"]
            != tokenizer.encode(text).ids
        ]
    print(f"{len(wrong)} of {len(texts)} awkward texts have other ids", *map(ascii, wrong[:5]))


if __name__ == "__main__":
    main()
