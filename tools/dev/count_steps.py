#!/usr/bin/env python3
"""Counts the instructions of the longest step under a limit, under qemu, for docs/firmware.md.

The board reuses most of a prompt, evaluates the rest, and replies in four ways. Each reply's
logits must be those that the host gives with no limit.
"""

import argparse
import json
import re
import struct
import tempfile
from dataclasses import dataclass
from pathlib import Path

from count_instructions import (
    COMMAND,
    INSTRUCTIONS_PER_MS,
    PROMPT,
    TARGETS,
    Build,
    loaders,
    output_of,
)

# A mask can decide few tokens for this without trying each.
SCHEMA = json.dumps({"type": "string", "pattern": "thimble", "maxLength": 40})
EVALUATED_BYTES = 170  # a batch or more


@dataclass(frozen=True)
class Reply:
    steps: int
    longest: int  # instructions, as is the next
    total: int


def flags_of_replies(model: Path) -> dict[str, tuple[object, ...]]:
    """The host's flags for each reply that count_steps.c asks for."""
    vocabulary = json.loads(output_of(COMMAND, "plan", model, "--json"))["vocabulary"]
    return {
        "greedy": ("--temp", 0),
        "sampled": ("--temp", 100, "--top-k", 0, "--top-p", 0.99),
        "sorted": ("--temp", 100, "--top-k", vocabulary - 1, "--top-p", 1),
        "constrained": ("--temp", 0, "--json-schema", SCHEMA),
    }


def write_grammar(table: Path) -> None:
    header = table.with_suffix(".h")
    output_of(COMMAND, "grammar", "--json-schema", SCHEMA, "-o", header)
    words = [
        int(word, 0) for word in re.findall(r"\w+", header.read_text().split("{")[-1].split("}")[0])
    ]
    table.write_bytes(struct.pack(f"<{len(words)}I", *words))


def count_steps(build: Build, model: Path, prompt: str, step_work: int) -> dict[str, Reply]:
    program = build.program("count_steps")
    tokens = json.loads(output_of(COMMAND, "tokenize", model, "-p", prompt, "--json"))["tokens"]
    context = len(tokens) + 8
    flags = (model, "--raw", "-c", context, "-t", 1, "--json")
    with tempfile.TemporaryDirectory() as folder:
        text, prefix, table = (Path(folder) / name for name in ("text", "prefix", "table"))
        text.write_text(prompt)
        reused = prompt[:-EVALUATED_BYTES].rpartition(" ")[0]
        output_of(COMMAND, "prefix", "build", *flags, "-p", reused, "-o", prefix)
        write_grammar(table)
        files = [text, prefix, model, table]
        lines = build.boot(program, *loaders(program, context, step_work, files, Path(folder)))
    plain = ("-n", 3, "--seed", 1, "--min-p", 0, "--repeat-penalty", 1)
    asked = flags_of_replies(model)
    replies = {}
    for name, steps, longest_ms, ms, logits_hash in map(str.split, lines.splitlines()):
        host = json.loads(output_of(COMMAND, "run", *flags, "-p", prompt, *plain, *asked[name]))
        if logits_hash != host["logits_hash"]:
            raise SystemExit(f"The logits of the {name} reply differ from the host's")
        # The clock counts whole milliseconds, so a step may have taken almost one more.
        longest = (int(longest_ms) + 1) * INSTRUCTIONS_PER_MS
        replies[name] = Reply(int(steps), longest, int(ms) * INSTRUCTIONS_PER_MS)
    return replies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, metavar="MODEL.thimble")
    parser.add_argument("step_work", type=int, help="0 for no limit")
    parser.add_argument("--target", choices=TARGETS, default="helium")
    arguments = parser.parse_args()
    build = TARGETS[arguments.target].configure(arguments.target)
    replies = count_steps(build, arguments.model.absolute(), PROMPT, arguments.step_work)
    for name, reply in replies.items():
        print(
            f"{name}: {reply.steps} steps, the longest of {reply.longest / 1e6:.1f} million "
            f"instructions, and {reply.total / 1e6:.1f} million in all"
        )


if __name__ == "__main__":
    main()
