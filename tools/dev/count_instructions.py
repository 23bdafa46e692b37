#!/usr/bin/env python3
"""Counts the instructions of the kernels for microcontrollers under qemu, for docs/backends.md.

With models, it counts one whole generated token of each, and checks its logits against the host's.
With none, it counts the products for each weight, and attention for each cached value.

With -icount, qemu's clock moves on by a fixed time for each instruction, so a program that reads
the board's clock has counted them. A count is not a speed: instructions differ in their cycles.
"""

import argparse
import json
import os
import struct
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
COMMAND = os.environ.get("THIMBLE_COMMAND", ROOT / "build/bin/thimble")
# Each instruction takes 2^6 ns.
ICOUNT = ("-icount", "shift=6,sleep=off")
INSTRUCTIONS_PER_MS = 1_000_000 // 2**6
FILE_ALIGNMENT = 64
PROMPT = (ROOT / "tests/fixtures/prose.txt").read_text()[:1150]


def output_of(*command: object) -> str:
    words = list(map(str, command))
    done = subprocess.run(words, cwd=ROOT, input="", capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise SystemExit(f"{' '.join(words)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


@dataclass(frozen=True)
class Build:
    """A configured build folder, and the board that it is for."""

    folder: Path
    board: str

    def program(self, name: str) -> Path:
        output_of("cmake", "--build", self.folder, "--target", name)
        return self.folder / "bin" / f"{name}.elf"

    def boot(self, program: Path, *options: str) -> str:
        return output_of(ROOT / "firmware/boot.sh", self.board, program, *ICOUNT, *options)


@dataclass(frozen=True)
class Target:
    preset: str
    board: str
    # The one Arm board with room for a real model is a Cortex-M55, which runs older cores' code.
    older_core: str = ""

    def configure(self, name: str) -> Build:
        folder = ROOT / f"build-count-{name}"
        options = [f"-DTHIMBLE_BOARD={self.board}"]
        if self.older_core:
            options.append(f"-DCMAKE_CXX_FLAGS_RELEASE=-mcpu={self.older_core}")
        output_of("cmake", "--preset", self.preset, "-B", folder, *options)
        return Build(folder, self.board)


TARGETS = {
    "helium": Target("cortex-m55", "mps3-an547"),
    "dsp": Target("cortex-m55", "mps3-an547", "cortex-m33"),
    "portable": Target("cortex-m55", "mps3-an547", "cortex-m33+nodsp"),
    "riscv32": Target("riscv32", "virt-rv32"),
}


def count_kernels(build: Build) -> dict[tuple[str, str, int], float]:
    """Instructions by ("weight" or "value", format, tokens or queries), for each of those."""
    counts = {}
    for line in build.boot(build.program("count_kernels")).splitlines():
        unit, name, vectors, uses, ms = line.split()
        counts[unit, name, int(vectors)] = int(ms) * INSTRUCTIONS_PER_MS / int(uses)
    return counts


def loaders(
    program: Path, context: int, step_work: int, files: list[Path], scratch: Path
) -> list[str]:
    """qemu's options that put loaded.h's Contents and the files in the FILES region."""
    symbols = output_of("nm", program).split()
    start = int(symbols[symbols.index("link_files_start") - 2], 16)
    contents = scratch / "contents"
    places = {contents: 0}
    numbers = [context, step_work]
    offset = FILE_ALIGNMENT
    for file in files:
        places[file] = offset
        size = file.stat().st_size
        numbers += [offset, size]
        offset += size + -size % FILE_ALIGNMENT
    contents.write_bytes(struct.pack(f"<{len(numbers)}I", *numbers))
    return [
        word
        for file, place in places.items()
        for word in ("-device", f"loader,file={file},addr={start + place},force-raw=on")
    ]


@dataclass(frozen=True)
class Token:
    backend: str
    depth: int  # the tokens before it
    instructions: int


def count_token(build: Build, model: Path, prompt: str = PROMPT) -> Token:
    """The step that evaluates the reply's first token and draws its second, greedily."""
    program = build.program("count_token")
    with tempfile.TemporaryDirectory() as folder:
        text, prefix = Path(folder) / "prompt.txt", Path(folder) / "prompt.prefix"
        text.write_text(prompt)
        tokens = json.loads(output_of(COMMAND, "tokenize", model, "-p", prompt, "--json"))["tokens"]
        context = len(tokens) + 8
        flags = (model, "--raw", "-p", prompt, "-c", context, "-t", 1, "--json")
        output_of(COMMAND, "prefix", "build", *flags, "-o", prefix)
        reply = (
            "-n",
            2,
            "--temp",
            0,
            "--ignore-end",
            "--prefix-cache",
            prefix,
            "--prefix-read-only",
        )
        host = json.loads(output_of(COMMAND, "run", *flags, *reply))
        options = loaders(program, context, 0, [text, prefix, model], Path(folder))
        backend, depth, ms, logits_hash = build.boot(program, *options).split()
    if logits_hash != host["logits_hash"]:
        raise SystemExit(f"{backend}'s logits for {model} differ from the host's")
    return Token(backend, int(depth), int(ms) * INSTRUCTIONS_PER_MS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, metavar="MODEL.thimble")
    parser.add_argument("--target", action="append", choices=TARGETS, help="default: all")
    parser.add_argument("-p", "--prompt", default=PROMPT, help="default: about 250 tokens of prose")
    arguments = parser.parse_args()
    for name in arguments.target or TARGETS:
        build = TARGETS[name].configure(name)
        for model in arguments.models:
            token = count_token(build, model.absolute(), arguments.prompt)
            millions = token.instructions / 1e6
            print(f"{name}: {model.name} after {token.depth} tokens: {millions:.1f} million")
        if not arguments.models:
            for (unit, kind, vectors), count in count_kernels(build).items():
                print(f"{name}: {kind}, {vectors} at once: {count:.2f} for each use of a {unit}")


if __name__ == "__main__":
    main()
