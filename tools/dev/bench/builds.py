"""Times the same requests on two builds of the command, to show what a change costs.

The builds take turns, in alternating order, so that they share the machine's noise. The result is
the median of each pair's ratio, with its 95% bootstrap interval.
"""

import argparse
import contextlib
import json
import random
import statistics
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator
from functools import partial

QUESTION = "Tell me about the sea."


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


def compare(label: str, requests: list[Callable[[], None]], pairs: int) -> None:
    seconds: list[list[float]] = [[], []]
    for pair in range(pairs):
        for build in (0, 1) if pair % 2 == 0 else (1, 0):
            began = time.perf_counter()
            requests[build]()
            seconds[build].append(time.perf_counter() - began)
    ratios = [after / before for before, after in zip(*seconds, strict=True)]
    draw = random.Random(0)
    medians = [statistics.median(draw.choices(ratios, k=pairs)) for _ in range(2000)]
    low, *_, high = statistics.quantiles(medians, n=40)
    print(
        f"{label}: {statistics.median(ratios):.4f} of the time ({low:.4f} to {high:.4f}), "
        f"which was {1e3 * statistics.median(seconds[0]):.0f} ms"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("before", help="one build's thimble")
    parser.add_argument("after", help="the other's")
    parser.add_argument("model", help="a .thimble file")
    parser.add_argument("-n", "--tokens", type=int, default=32, help="to generate in a request")
    parser.add_argument("--pairs", type=int, default=300)
    a = parser.parse_args()
    with serving(a.before, a.model) as before, serving(a.after, a.model) as after:
        compare("serve", [partial(ask_server, url, a.tokens) for url in (before, after)], a.pairs)
    builds = (a.before, a.after)
    compare("run", [partial(run_once, build, a.model, a.tokens) for build in builds], a.pairs)


if __name__ == "__main__":
    main()
