#!/usr/bin/env python3
"""Times the same requests on two builds of the command, to show what a change costs.

The builds take turns, in alternating order, so that they share the machine's noise. The result is
the median of each pair's ratio, with its 95% bootstrap interval.
"""

import argparse
import contextlib
import json
import random
import shlex
import statistics
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

QUESTION = "Tell me about the sea."
Result = TypeVar("Result")


@contextlib.contextmanager
def serving(command: str, model: str) -> Iterator[str]:
    arguments = [command, "serve", model, "--port", "0", "-c", "1024", "--json"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            assert server.stdout is not None
            yield json.loads(server.stdout.readline())["url"]
        finally:
            server.terminate()


def post(url: str, body: dict[str, object]) -> None:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(url, json.dumps(body).encode()) as response:
        response.read()


def ask_server(url: str, tokens: int) -> None:
    post(f"{url}/wipe", {})
    messages = [{"role": "user", "content": QUESTION}]
    greedy = {"max_tokens": tokens, "temperature": 0, "ignore_eos": True}
    post(f"{url}/v1/chat/completions", {"messages": messages, **greedy})


def run_once(command: str, model: str, tokens: int) -> None:
    greedy = ["-n", str(tokens), "--temp", "0", "--ignore-end"]
    arguments = [command, "run", model, "-c", "1024", "-p", QUESTION, *greedy]
    subprocess.run(arguments, check=True, capture_output=True)


def take_turns(measures: list[Callable[[], Result]], pairs: int) -> list[list[Result]]:
    """Each build's results."""
    results: list[list[Result]] = [[], []]
    for pair in range(pairs):
        for build in (0, 1) if pair % 2 == 0 else (1, 0):
            results[build].append(measures[build]())
    return results


def ratio(before: list[float], after: list[float]) -> str:
    ratios = [new / old for old, new in zip(before, after, strict=True)]
    draw = random.Random(0)
    medians = [statistics.median(draw.choices(ratios, k=len(ratios))) for _ in range(2000)]
    low, *_, high = statistics.quantiles(medians, n=40)
    return f"{statistics.median(ratios):.3f} ({low:.3f} to {high:.3f})"


def seconds_of(request: Callable[[], None]) -> float:
    began = time.perf_counter()
    request()
    return time.perf_counter() - began


def compare_requests(label: str, requests: list[Callable[[], None]], pairs: int) -> None:
    before, after = take_turns([partial(seconds_of, request) for request in requests], pairs)
    milliseconds = 1e3 * statistics.median(before)
    print(f"{label}: {ratio(before, after)} of the time, which was {milliseconds:.0f} ms")


def bench(command: str, model: str, flags: str) -> Any:
    arguments = [command, "bench", model, "-r", "1", "--json", *shlex.split(flags)]
    return json.loads(subprocess.check_output(arguments, stderr=subprocess.DEVNULL))


def compare_benches(builds: list[tuple[str, str]], flags: str, pairs: int) -> None:
    """Each build is a command and its model."""
    results = take_turns([partial(bench, *build, flags) for build in builds], pairs)
    for phase in ("prefill", "decode"):
        before, after = ([each[f"{phase}_tps"] for each in build] for build in results)
        speed = statistics.median(before)
        if speed == 0:  # the flags left this phase out
            continue
        print(f"{phase}: {ratio(before, after)} of the speed, which was {speed:.0f} tokens a second")
        for operation in results[0][0][f"{phase}_ms_per_token"]:
            before, after = (
                [each[f"{phase}_ms_per_token"][operation] for each in build] for build in results
            )
            print(f"  {operation}: {ratio(before, after)} of {statistics.median(before):.4f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("before", help="one build's thimble")
    parser.add_argument("after", help="the other's")
    parser.add_argument("model", help="a .thimble file")
    parser.add_argument("--old-model", help="with --bench: the same model, as BEFORE packed it")
    parser.add_argument("-n", "--tokens", type=int, default=32, help="to generate in a request")
    parser.add_argument("--pairs", type=int, default=300)
    parser.add_argument("--bench", metavar="FLAGS", help="compare `thimble bench FLAGS` instead")
    a = parser.parse_args()
    builds = (a.before, a.after)
    if a.bench is not None:
        compare_benches([(a.before, a.old_model or a.model), (a.after, a.model)], a.bench, a.pairs)
        return
    with serving(a.before, a.model) as before, serving(a.after, a.model) as after:
        questions = [partial(ask_server, url, a.tokens) for url in (before, after)]
        compare_requests("serve", [*questions], a.pairs)
    compare_requests("run", [partial(run_once, b, a.model, a.tokens) for b in builds], a.pairs)


if __name__ == "__main__":
    main()
