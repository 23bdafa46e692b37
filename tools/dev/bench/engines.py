"""Runs `thimble bench` and the peers' `llama-bench`, and returns tokens a second."""

import argparse
import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

BUILT_COMMAND = Path(__file__).parents[3] / "build/bin/thimble"
GENERATED = 32
REPEATS = 5


class BenchError(Exception):
    """An engine did not give its figures."""


def positive(text: str) -> int:
    """An argparse type for a count of threads, tokens or rounds."""
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def shared_parser(description: str | None) -> argparse.ArgumentParser:
    """The options that name the model and the engines, and say how to run them."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("model", type=Path, help="a .gguf file")
    parser.add_argument("--thimble", type=Path, default=BUILT_COMMAND, metavar="PROGRAM")
    parser.add_argument("--llama-cpp", type=Path, metavar="LLAMA_BENCH")
    parser.add_argument("--ik-llama-cpp", type=Path, metavar="LLAMA_BENCH")
    parser.add_argument("-t", "--threads", type=positive, default=2)
    parser.add_argument("--rounds", type=positive, default=3)
    return parser


def run_json(*command: object) -> Any:
    words = [str(word) for word in command]
    try:
        done = subprocess.run(words, capture_output=True, text=True, errors="replace", check=False)
    except OSError as error:
        raise BenchError(f"{words[0]} cannot be run: {error.strerror}") from error
    if done.returncode != 0:
        raise BenchError(f"{' '.join(words)} failed:\n{done.stderr[-2000:]}")
    try:
        return json.loads(done.stdout)
    except json.JSONDecodeError as error:
        raise BenchError(f"{' '.join(words)} did not print JSON: {error}") from error


@dataclass(frozen=True)
class Test:
    """A prompt of `tokens`, or GENERATED tokens after a context of `tokens`."""

    kind: str  # "prefill" or "decode"
    tokens: int

    def __str__(self) -> str:
        return f"{self.kind} {'of' if self.kind == 'prefill' else 'at'} {self.tokens:,}"


class Engine(Protocol):
    @property
    def name(self) -> str: ...

    def time(self, test: Test, types: list[str], repeats: int) -> dict[str, list[float]]:
        """The samples of each KV type. A prompt is timed once, whatever `repeats` is."""
        ...


@dataclass(frozen=True)
class Thimble:
    program: Path
    model: Path
    threads: int
    name: str = "Thimble"

    def time(self, test: Test, types: list[str], repeats: int) -> dict[str, list[float]]:
        if test.kind == "prefill":
            flags = ["-p", test.tokens, "-n", 0, "-r", 1]
        else:
            flags = ["-p", 0, "-n", GENERATED, "-d", test.tokens, "-r", repeats]
        flags += ["-t", self.threads, "--kv-quant", types[0]]
        if types[1:]:
            flags += ["--also", ",".join(types[1:])]
        out = run_json(self.program, "bench", self.model, "--json", *flags)
        rows = [out, *out["also"]]
        return {kv: row[f"{test.kind}_samples"] for kv, row in zip(types, rows, strict=True)}


@dataclass(frozen=True)
class LlamaBench:
    """The llama-bench of llama.cpp or, with `is_ik`, of ik_llama.cpp."""

    program: Path
    model: Path
    threads: int
    is_ik: bool

    @property
    def name(self) -> str:
        return "ik_llama.cpp" if self.is_ik else "llama.cpp"

    def flags(self, test: Test, repeats: int) -> list[object]:
        if test.kind == "prefill":
            # llama.cpp would warm up with the whole prompt; a short one before it does as well.
            return (
                ["-p", test.tokens, "-n", 0, "-r", 1]
                if self.is_ik
                else ["-p", f"16,{test.tokens}", "-n", 0, "-r", 1, "--no-warmup"]
            )
        if not self.is_ik:
            return ["-p", 0, "-n", GENERATED, "-d", test.tokens, "-r", repeats]
        if test.tokens == 0:
            return ["-p", 0, "-n", GENERATED, "-r", repeats]
        # It has no -d, and would fill the context again for each repeat.
        return ["-p", 0, "-n", 0, "-gp", f"{test.tokens},{GENERATED}", "-r", 1]

    def time(self, test: Test, types: list[str], repeats: int) -> dict[str, list[float]]:
        common = ["-m", self.model, "-t", self.threads, "-fa", 1, "-o", "json"]
        flags = common + (["-rtr", 1] if self.is_ik else []) + self.flags(test, repeats)
        return {
            kv: run_json(self.program, *flags, "-ctk", kv, "-ctv", kv)[-1]["samples_ts"]
            for kv in types
        }
