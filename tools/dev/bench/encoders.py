"""Time the embedding of passages beside ONNX Runtime, in turns and on the same threads.

Thimble is timed through its server, with tokenizing. ONNX Runtime gets ready token ids, sorted by
length, in batches of several sizes. It needs onnxruntime and tokenizers.
"""

import argparse
import json
import statistics
import subprocess
import textwrap
import time
import urllib.request
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime
from tokenizers import Tokenizer

PASSAGES = 512
ROUNDS = 5


def seconds_of(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def onnx_batches(tokenizer: Tokenizer, texts: list[str], size: int) -> list[dict[str, Any]]:
    batches = [tokenizer.encode_batch(texts[at : at + size]) for at in range(0, len(texts), size)]
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    return [
        {name: [getattr(each, field) for each in batch] for name, field in fields.items()}
        for batch in batches
    ]


def run_batches(session: Any, batches: list[dict[str, Any]]) -> None:
    for batch in batches:
        session.run(None, batch)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("thimble", help="the command")
    parser.add_argument("folder", type=Path, help="an embedding model from Hugging Face")
    parser.add_argument("text", type=Path, help="what the passages are cut from")
    parser.add_argument("onnx", type=Path, nargs="+", help="the same model")
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()

    tokenizer = Tokenizer.from_file(str(arguments.folder / "tokenizer.json"))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    texts = textwrap.wrap(arguments.text.read_text()[: 600 * PASSAGES], 500)[:PASSAGES]
    texts.sort(key=lambda text: len(tokenizer.encode(text)))
    tokens = sum(len(tokenizer.encode(text)) for text in texts)
    tokenizer.enable_padding()

    runs: dict[str, Callable[[], object]] = {}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = arguments.threads
    for path in arguments.onnx:
        session = onnxruntime.InferenceSession(path, options)
        for size in (1, 8, 32):
            batches = onnx_batches(tokenizer, texts, size)
            runs[f"{path.name}, batches of {size}"] = partial(run_batches, session, batches)

    flags = ["--port", "0", "--json", "-t", str(arguments.threads)]
    command = [arguments.thimble, "serve", arguments.folder, *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        assert server.stdout is not None
        url = json.loads(server.stdout.readline())["url"] + "/v1/embeddings"
        body = json.dumps({"input": texts, "encoding_format": "base64"}).encode()
        runs["thimble"] = lambda: urllib.request.urlopen(url, body).read()
        try:
            rounds = [{name: seconds_of(run) for name, run in runs.items()} for _ in range(ROUNDS)]
        finally:
            server.terminate()
    for name in runs:
        print(f"{name}: {tokens / statistics.median(each[name] for each in rounds):,.0f} tokens/s")


if __name__ == "__main__":
    main()
