"""Months of visitors in a few seconds."""

import json
import random
import re
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from command import FIXTURES, SANITIZED
from server import Server, events, raw_post, read_response, user

PROSE = (FIXTURES / "prose.txt").read_text()
SCHEMAS = list(json.loads((FIXTURES / "schemas.json").read_text()).values())


def resident_kib(server):
    return int(
        re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]
    )


def question(number):
    """One of a fixed set, whose answers must never change."""
    form = {"type": "json_object", "schema": SCHEMAS[number % len(SCHEMAS)]} if number % 2 else None
    text = PROSE[number * 9 : number * 11 + 5]
    return {"messages": user(text), "seed": number, "max_tokens": 6, "response_format": form}


def visit(server, answers, seed):
    draw = random.Random(seed)
    number = draw.randrange(len(answers))
    body = json.dumps(question(number)).encode()
    stream = raw_post(json.dumps({**question(number), "stream": True}).encode())
    kind = draw.choices(
        [
            "ask",
            "stream",
            "slow",
            "deaf",
            "novel",
            "leave",
            "cut",
            "oversized",
            "malformed",
            "other",
        ],
        [20, 15, 5, 1, 14, 15, 5, 3, 17, 5],
    )[0]
    if kind == "ask":
        assert server.post(body)["choices"][0]["message"]["content"] == answers[number]
    elif kind in ("stream", "slow"):
        with server.send(stream) as connection:
            response = read_response(connection)
            if kind == "slow":
                # The rest is read only after another request has been served in full.
                first = response.read(1)
                server.chat(max_tokens=8)
                response = (first + b"".join(iter(lambda: response.read(7), b""))).splitlines(True)
            *chunks, done = events(response)
        text = "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks)
        assert (text, done) == (answers[number], "[DONE]")
    elif kind == "deaf":
        # It asks for more than the sockets can buffer, and leaves without reading it.
        with server.send(b"GET /kiosk.js HTTP/1.1\r\nHost: localhost\r\n\r\n" * 700):
            server.chat(max_tokens=8)
    elif kind == "novel":
        server.post({"prompt": f"{seed} {draw.random()}" * 3, "max_tokens": 2}, "/v1/completions")
    elif kind == "leave":
        with server.begin(str(seed), stream=draw.random() < 0.7, ignore_eos=True) as connection:
            if draw.random() < 0.5:
                connection.recv(1)
            if draw.random() < 0.5:
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    elif kind == "cut":
        server.send(stream[: draw.randrange(len(stream))]).close()
    elif kind == "oversized":
        data, status = draw.choice(
            [
                (lambda: raw_post(bytes(2**20 + 1)), 413),
                (lambda: raw_post(body, headers="A: a\r\n" * 4000), 431),
                (lambda: raw_post(json.dumps({"messages": user("a" * 900000)}).encode()), 400),
                (lambda: raw_post(b"[" * 100000), 400),
            ]
        )
        with server.send(data()) as connection:
            assert read_response(connection).status == status
    elif kind == "malformed":
        damaged = bytearray(body)
        for _ in range(draw.randrange(1, 4)):
            damaged[draw.randrange(len(damaged))] = draw.choice(b'"{}[],:-0e\\\xff\x00a')
        with server.send(raw_post(bytes(damaged))) as connection:
            response = read_response(connection)
            assert (response.status, "error" in json.load(response)) in ((200, False), (400, True))
    else:
        request = draw.choice([("GET", "/metrics"), ("GET", "/"), ("POST", "/wipe")])
        assert server.call(*request).status < 300


def test_10000_mixed_requests_leave_memory_and_answers_as_they_were(model):
    # A sanitizer holds on to freed memory, and is there to find other faults.
    first, total = (200, 400) if SANITIZED else (500, 10000)
    with Server(model, "-c", 192, "--sessions", 3, "--system", "The reef.") as server:

        def ask_all():
            return [server.post(question(n))["choices"][0]["message"]["content"] for n in range(30)]

        def serve(seeds):
            with ThreadPoolExecutor(6) as threads:
                list(threads.map(lambda seed: visit(server, answers, seed), seeds))
            server.wait_for(requests_running=0, requests_queued=0)
            return resident_kib(server)

        answers = ask_all()
        early, late = serve(range(first)), serve(range(first, total))
        print(f"resident: {early} KiB after {first} requests, {late} KiB after {total}")
        assert SANITIZED or abs(late - early) <= 2048
        assert ask_all() == answers
        assert server.metric("requests_total", outcome="abandoned") > total / 50
        assert server.metric("kv_blocks", state="in_use") == 0
        assert len(server.log().splitlines()) <= 3
