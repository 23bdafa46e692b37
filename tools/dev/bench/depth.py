#!/usr/bin/env python3
"""Times decoding against depth, prints milliseconds a token, and plots it. It needs matplotlib."""

import sys
from collections import defaultdict
from pathlib import Path
from statistics import median

import matplotlib.pyplot as plt
from engines import REPEATS, BenchError, Engine, LlamaBench, Test, Thimble, shared_parser

DEPTHS = (0, 1024, 2048, 4096, 8192, 16384, 32768)


def plot(title: str, curves: dict[str, dict[int, float]], path: Path) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "thimble"})
    figure, (speed, time) = plt.subplots(1, 2, figsize=(9, 3.6), layout="tight")
    for name, curve in curves.items():
        speed.plot(list(curve), list(curve.values()), "o-", label=name, markersize=4)
        time.plot(list(curve), [1e3 / rate for rate in curve.values()], "o-", markersize=4)
    for axis, label in ((speed, "tokens a second"), (time, "milliseconds a token")):
        axis.set(xlabel="depth, in tokens", ylabel=label, title=title, ylim=0)
        axis.grid(alpha=0.3)
    speed.legend()
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def measure(
    cases: list[tuple[Engine, str]], others_to: int, rounds: int
) -> dict[str, dict[int, float]]:
    """Median speeds by depth. Rounds keep a slow spell of the machine from bending one point."""
    samples: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for depth in DEPTHS * rounds:
        for engine, kv in cases if depth <= others_to else cases[:1]:
            test = Test("decode", depth)
            found = engine.time(test, [kv], REPEATS)[kv]
            samples[f"{engine.name} {kv}"][depth] += found
            print(f"{test}: {engine.name} {kv}: {median(found):.1f}", file=sys.stderr)
    return {
        name: {depth: median(found) for depth, found in curve.items()}
        for name, curve in samples.items()
    }


def main() -> None:
    parser = shared_parser(__doc__)
    parser.add_argument("svg", type=Path)
    parser.add_argument("--kv", default="3.4", help="Thimble's --kv-quant; default: %(default)s")
    parser.add_argument("--llama-cpp-kv", default="f16")
    parser.add_argument("--ik-llama-cpp-kv", default="q8_0")
    parser.add_argument("--others-to", type=int, default=8192, help="the last depth but for --kv")
    a = parser.parse_args()
    ours = Thimble(a.thimble, a.model, a.threads)
    cases: list[tuple[Engine, str]] = [(ours, a.kv), (ours, "f16")]
    if a.ik_llama_cpp:
        cases.append((LlamaBench(a.ik_llama_cpp, a.model, a.threads, True), a.ik_llama_cpp_kv))
    if a.llama_cpp:
        cases.append((LlamaBench(a.llama_cpp, a.model, a.threads, False), a.llama_cpp_kv))
    try:
        curves = measure(cases, a.others_to, a.rounds)
    except BenchError as error:
        sys.exit(str(error))
    for name, curve in curves.items():
        for depth, rate in curve.items():
            print(f"{depth}\t{name}\t{1e3 / rate:.2f} ms")
    plot(a.model.stem, curves, a.svg)


if __name__ == "__main__":
    main()
