#!/usr/bin/env python3
"""Counts the instructions in NEON's inner loops, and has llvm-mca estimate their cycles.

It reads the builds of the aarch64-linux and armv7-linux presets, and prints the table in
docs/backends.md. The estimates come from LLVM's models of the cores, with every load a cache hit.
"""

import argparse
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# A name, a function with {} for whether it uses sdot, and the multiply-adds in one turn on
# 64- and on 32-bit Arm. Figures are scaled to a whole slab, which is 512.
LOOPS = [
    ("q8 weights, one token", r"multiply_token<{}, \([\w:]+\)8>", 512, 512),
    ("q4 weights, one token", r"multiply_token<{}, \([\w:]+\)4>", 512, 512),
    ("q8 weights, batch", r"multiply_batch<{}, \([\w:]+\)8>", 256, 128),
    ("q4 weights, batch", r"multiply_batch<{}, \([\w:]+\)4>", 256, 128),
    ("4-bit keys, each query", r"multiply_keys<{}, 4u>", 256, 128),
    ("4-bit values, each query", r"multiply_values<{}, 4u>", 256, 128),
]
# LLVM has no model of the Cortex-A76 itself; the Neoverse N1 is derived from it.
CORES = {"false": ["cortex-a53"], "true": ["cortex-a55", "neoverse-n1"]}
MULTIPLY = re.compile(r"sdot|s?mull|smlal|vmlal")


def disassemble(triple: str, preset: str) -> str:
    library = ROOT / f"build-{preset}" / "lib" / "libthimble.a"
    command = [f"{triple}-objdump", "-dC", "--no-show-raw-insn", str(library)]
    return subprocess.check_output(command, text=True)


def inner_loop(listing: str, function: str) -> list[str]:
    """The shortest backward branch that spans a byte multiply."""
    found = re.search(rf"^[0-9a-f]+ <[^\n]*{function}[^\n]*>:\n(.*?)\n\n", listing, re.M | re.S)
    if found is None:
        raise SystemExit(f"no function matches {function}")
    code = {
        int(address, 16): text
        for address, text in re.findall(r"^ *([0-9a-f]+):\t(.*)$", found[1], re.MULTILINE)
    }
    loops = []
    for end, text in code.items():
        if branch := re.match(r"(b\.?\w\w(?:\.[nw])?)\t([0-9a-f]+) <", text):
            body = [line for at, line in code.items() if int(branch[2], 16) <= at < end]
            if any(MULTIPLY.search(line) for line in body):
                loops.append([*body, f"{branch[1]} ."])
    return min(loops, key=len)


def cycles(mca: str, core: str, loop: list[str]) -> float:
    command = [mca, "-mtriple=aarch64", f"-mcpu={core}", "-iterations=100"]
    report = subprocess.check_output(command, input="\n".join(loop), text=True)
    return int(re.findall(r"Total Cycles: +(\d+)", report)[0]) / 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mca", default="llvm-mca-22", help="from LLVM 17 or later")
    mca = parser.parse_args().mca
    wide = disassemble("aarch64-linux-gnu", "aarch64-linux")
    narrow = disassemble("arm-linux-gnueabihf", "armv7-linux")
    for name, function, wide_turn, narrow_turn in LOOPS:
        loops = {dot: inner_loop(wide, function.format(dot)) for dot in CORES}
        figures = [len(loop) / wide_turn for loop in loops.values()]
        figures += [len(inner_loop(narrow, function.format(dot))) / narrow_turn for dot in CORES]
        figures += [cycles(mca, c, loops[dot]) / wide_turn for dot in CORES for c in CORES[dot]]
        print(f"| {name} |", " | ".join(f"{512 * figure:.0f}" for figure in figures), "|")


if __name__ == "__main__":
    main()
