"""Copies of the tiny models, changed to suit a test."""

import json
import re
import shutil

import numpy as np
from command import FIXTURES, thimble

# What publishers' special tokens look like.
MARKER = re.compile(
    r"<\|\w+\|?>|<\w+\|>|<｜[^｜]+｜>|<(?:start|end)_\w+>|\[/?[A-Z_]{4,}\]|<sep>|<SPECIAL_\d+>"
    r'|<escape>|<\|"\|>'
)


def edit_json(path, **changes):
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


def copy_fixture(folder, name="llama"):
    """With a short trained context, which makes packing quick."""
    shutil.copytree(FIXTURES / name, folder)
    edit_json(folder / "config.json", max_position_embeddings=192)
    return folder


def pack(folder, *flags):
    path = folder.with_suffix(".thimble")
    thimble("pack", folder, "-o", path, *flags)
    return path


def read_tensors(folder):
    """Each tensor's entry in the header, with its bytes."""
    data = (folder / "model.safetensors").read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    header.pop("__metadata__", None)
    return {
        name: (entry, data[start + entry["data_offsets"][0] : start + entry["data_offsets"][1]])
        for name, entry in header.items()
    }


def tensor(values):
    return {"dtype": "F32", "shape": list(values.shape)}, values.astype("<f4").tobytes()


def write_tensors(folder, tensors):
    header, data = {}, b""
    for name, (entry, content) in tensors.items():
        header[name] = {**entry, "data_offsets": [len(data), len(data) + len(content)]}
        data += content
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)


def scripted(folder, pieces, template=None):
    """A Qwen3 that says these pieces, each a token of its own, whatever it is asked.

    Its layers add nothing, so each token alone decides the next. After a prompt that ends with one
    of the pieces, it goes on from there. The markers of a `template` become special tokens.
    A piece that comes again needs a frequency penalty, which moves it on to its next follower.
    """
    copy_fixture(folder, "qwen3")
    config = json.loads((folder / "config.json").read_text())
    added = json.loads((folder / "tokenizer.json").read_text())["added_tokens"]
    ids = {token["content"]: token["id"] for token in added}
    size = config["vocab_size"]
    markers = MARKER.findall(template or "")
    for piece in (*pieces, *markers):
        if piece not in ids:
            ids[piece], size = size, size + 1
            special = piece in markers
            added.append({**added[0], "id": ids[piece], "content": piece, "special": special})
    if template:
        (folder / "chat_template.jinja").write_text(template)
    edit_json(folder / "tokenizer.json", added_tokens=added)
    edit_json(folder / "config.json", vocab_size=size, tie_word_embeddings=False)

    script = [ids[piece] for piece in (*pieces, "<|im_end|>")]
    channels = np.eye(config["hidden_size"])
    embedding = np.tile(channels[0], (size, 1))
    spoken = list(dict.fromkeys(script[:-1]))
    spare = len(spoken) + 1
    embedding[spoken] = channels[1:spare]
    # Calibration needs tokens that differ.
    embedding[:, spare:] = np.random.default_rng(0).normal(0, 0.1, embedding[:, spare:].shape)
    head = np.zeros_like(embedding)
    for before, token in zip([None, *script[:-1]], script, strict=True):
        channel = 0 if before is None else 1 + spoken.index(before)
        # Of several followers the first is the likeliest, and the end waits for two penalties.
        behind = (0.4 if token == script[-1] else 0.05) * np.count_nonzero(head[:, channel])
        head[token, channel] = head[token, channel] or 20 - behind
    tensors = read_tensors(folder)
    for name, (entry, _) in tensors.items():
        if name.endswith(("o_proj.weight", "down_proj.weight")):
            tensors[name] = tensor(np.zeros(entry["shape"]))
    tensors["model.norm.weight"] = tensor(np.ones(config["hidden_size"]))
    tensors["model.embed_tokens.weight"] = tensor(embedding)
    tensors["lm_head.weight"] = tensor(head)
    write_tensors(folder, tensors)
    return pack(folder, "--weights", "f16")
