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

from engines import REPEATS, BenchError, Engine, LlamaBench, Test, Thimble, shared_parser

Samples = dict[tuple[Test, str, str], list[float]]  # by test, engine and KV type
# llama.cpp can take a quarter of an hour to fill a context of its worst KV type. So its types are
# first tried on a quarter of the tokens, and only those within this share of the best go on.
CONTENDER = 0.7


def numbers(text: str) -> list[int]:
    return [int(word) for word in text.split(",") if word]


def parse_arguments() -> argparse.Namespace:
    parser = shared_parser(__doc__)
    usual = "default: %(default)s"
    parser.add_argument("--kv", default="3.4", help=f"Thimble's --kv-quant; {usual}")
    parser.add_argument("--peer-kv", default="f16,q8_0,q4_0", help=usual)
    parser.add_argument("--decode-at", type=numbers, default="0,4096", help=usual)
    parser.add_argument("--prefill-of", type=numbers, default="512,4096", help=usual)
    parser.add_argument("--own-model", type=Path, help="for Thimble, in place of the GGUF file")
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

    def add(engine: Engine, test: Test, types: list[str]) -> None:
        for kv, found in engine.time(test, types, REPEATS).items():
            samples[test, engine.name, kv] += found
            print(f"{test}: {engine.name} {kv}: {median(found):.1f}", file=sys.stderr)
        if arguments.samples:
            rows = [
                {"test": str(t), "engine": e, "kv": kv, "tps": s}
                for (t, e, kv), s in samples.items()
            ]
            arguments.samples.write_text(json.dumps(rows))

    tests = [Test("decode", depth) for depth in arguments.decode_at]
    tests += [Test("prefill", tokens) for tokens in arguments.prefill_of]
    kinds = arguments.peer_kv.split(",")
    kept = {(peer.name, test): contenders(peer, test, kinds) for test in tests for peer in peers}
    for _ in range(arguments.rounds):
        for test in tests:
            add(ours, test, [arguments.kv])
            for peer in peers:
                add(peer, test, kept[peer.name, test])
    return dict(samples)


def report(samples: Samples, own_kv: str) -> None:
    print("| Test | Engine | KV | Tokens a second | Range | Samples | Thimble is |")
    print("|---|---|---|--:|--:|--:|--:|")
    for (test, engine, kv), found in samples.items():
        ratio = median(samples[test, "Thimble", own_kv]) / median(found)
        is_best = engine != "Thimble" and kv == best_type(samples, test, engine)
        print(
            f"| {test} | {engine} | {kv}{' (best)' if is_best else ''} | {median(found):.1f} "
            f"| {min(found):.1f} to {max(found):.1f} | {len(found)} | {ratio:.2f}x |"
        )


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
    ours = Thimble(arguments.thimble, arguments.own_model or arguments.model, arguments.threads)
    try:
        report(measure(ours, peers, arguments), arguments.kv)
    except BenchError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
