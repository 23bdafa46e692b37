#!/usr/bin/env python3
"""Times Thimble, llama.cpp and ik_llama.cpp in turn on one GGUF file, and prints the ratios.

Build the peers for this machine's instruction set, and leave the machine otherwise idle.
"""

import argparse
import json
import sys
from collections import defaultdict
from pathlib import Path
from statistics import median

from engines import REPEATS, BenchError, Engine, LlamaBench, Test, Thimble, positive, shared_parser

Samples = dict[tuple[Test, str, str], list[float]]  # by test, engine and KV type
# At depth 16 the two caches are a few percent apart, which is less than one sample's noise.
CLOSE_REPEATS = 50
# llama.cpp can take a quarter of an hour to fill a context of its worst KV type. So its types are
# first tried on a quarter of the tokens, and only those within this share of the best go on.
CONTENDER = 0.7


def parse_arguments() -> argparse.Namespace:
    parser = shared_parser(__doc__)
    parser.add_argument("--peer-kv", default="f16,q8_0,q4_0", help="default: %(default)s")
    parser.add_argument("--depth", type=positive, default=4096, help="of decode and of prefill")
    parser.add_argument("--long-prompt", type=positive, default=7168, help="for tq4 and f16")
    parser.add_argument("--samples", type=Path, help="keep every sample in this JSON file")
    return parser.parse_args()


def best_type(samples: Samples, test: Test, engine: str) -> str:
    kinds = [kv for (t, e, kv) in samples if (t, e) == (test, engine)]
    return max(kinds, key=lambda kv: median(samples[test, engine, kv]))


def contenders(peer: LlamaBench, test: Test, types: list[str]) -> list[str]:
    if peer.is_ik or test.tokens < 4 or len(types) == 1:
        return types
    trial = Test(test.kind, test.tokens // 4)
    speeds = {kv: median(found) for kv, found in peer.time(trial, types, REPEATS).items()}
    for kv, speed in speeds.items():
        print(f"trial, {trial}: {peer.name} {kv}: {speed:.1f}", file=sys.stderr)
    return [kv for kv in types if speeds[kv] >= CONTENDER * max(speeds.values())]


def measure(ours: Engine, peers: list[LlamaBench], arguments: argparse.Namespace) -> Samples:
    samples: Samples = defaultdict(list)
    shallow, deep = Test("decode", 0), Test("decode", arguments.depth)

    def add(engine: Engine, test: Test, types: list[str], repeats: int = REPEATS) -> None:
        for kv, found in engine.time(test, types, repeats).items():
            samples[test, engine.name, kv] += found
            print(f"{test}: {engine.name} {kv}: {median(found):.1f}", file=sys.stderr)
        if arguments.samples:
            rows = [
                {"test": str(t), "engine": e, "kv": kv, "tps": s}
                for (t, e, kv), s in samples.items()
            ]
            arguments.samples.write_text(json.dumps(rows))

    tests = (shallow, deep, Test("prefill", arguments.depth))
    kinds = arguments.peer_kv.split(",")
    kept = {(peer.name, test): contenders(peer, test, kinds) for test in tests for peer in peers}
    for _ in range(arguments.rounds):
        add(ours, Test("decode", 16), ["tq4", "f16"], CLOSE_REPEATS)
        for test in tests:
            add(ours, test, ["tq4", "f16"] if test == deep else ["tq4"])
            for peer in peers:
                add(peer, test, kept[peer.name, test])
        add(ours, Test("prefill", arguments.long_prompt), ["tq4", "f16"])
    return dict(samples)


def report(samples: Samples) -> None:
    print("| Test | Engine | KV | Tokens a second | Range | Samples | Thimble's tq4 is |")
    print("|---|---|---|--:|--:|--:|--:|")
    for (test, engine, kv), found in samples.items():
        ratio = median(samples[test, "Thimble", "tq4"]) / median(found)
        is_best = engine != "Thimble" and kv == best_type(samples, test, engine)
        print(
            f"| {test} | {engine} | {kv}{' (best)' if is_best else ''} | {median(found):.1f} "
            f"| {min(found):.1f} to {max(found):.1f} | {len(found)} | {ratio:.2f}x |"
        )
    for (test, engine, kv), found in samples.items():
        if engine != "Thimble" and kv == "f16" and (test, "Thimble", kv) in samples:
            ratio = median(samples[test, "Thimble", kv]) / median(found)
            print(f"\nWith f16 in both, Thimble's {test} is {ratio:.2f}x that of {engine}.")


def main() -> None:
    arguments = parse_arguments()
    programs = {True: arguments.ik_llama_cpp, False: arguments.llama_cpp}
    peers = [
        LlamaBench(program, arguments.model, arguments.threads, is_ik)
        for is_ik, program in programs.items()
        if program is not None
    ]
    if not peers:
        sys.exit("name a peer's llama-bench with --llama-cpp or --ik-llama-cpp")
    try:
        report(
            measure(
                Thimble(arguments.thimble, arguments.model, arguments.threads), peers, arguments
            )
        )
    except BenchError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
