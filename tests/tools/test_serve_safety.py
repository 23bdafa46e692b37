"""What a server that nobody watches has to get right: access, limits, signals and its one file."""

import json
import os
import re
import resource
import signal
import socket
from pathlib import Path

import pytest
from command import BIN, FIXTURES, SANITIZED, failure, flip_bit, result, thimble
from server import (
    CHAT,
    ENDLESS,
    RESPONSES,
    Server,
    events,
    raw_post,
    read_response,
    user,
    wait_until,
    writable_memory,
)

DOCUMENT = FIXTURES / "prose.txt"
SMALL = json.dumps({"messages": user("a"), "max_tokens": 2}).encode()
HEALTH = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"


@pytest.fixture(scope="module")
def server(model):
    flags = ("--allow-host", "kiosk.test", "--allow-origin", "http://app.test", "--max-body", "64K")
    with Server(model, *flags) as running:
        yield running


def code_of(response):
    return response.status, json.load(response)["error"]["code"]


def until_closed(connection):
    return b"".join(iter(lambda: connection.recv(65536), b""))


def test_it_listens_on_loopback_and_says_what_is_wrong_with_its_flags(server, model):
    assert server.url.startswith("http://127.0.0.1:")
    assert "in use" in failure("serve", model, "--port", server.port)
    assert "--host" in failure("serve", model, "--host", "kiosk", status=2)
    assert "API key" in failure("serve", model, "--api-key", "", status=2)
    assert "raise --ctx" in failure("serve", model, "--port", 0, "--system-file", DOCUMENT)
    assert "no room" in failure("serve", model, "--port", 0, "--system", "a", "-c", 30)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "LOCALHOST:1"}, 200),
        ({"Host": "[::1]:8080"}, 200),
        ({"Host": "kiosk.test", "Origin": "http://kiosk.test"}, 200),
        ({"Host": "other.test"}, 403),
        ({"Host": "localhost.other.test"}, 403),
        ({"Host": "127.0.0.1.other.test", "Origin": "http://127.0.0.1.other.test"}, 403),
        ({"Origin": "http://other.test"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_host_and_origin_are_checked(server, headers, status):
    response = server.call("POST", CHAT, SMALL, **headers)
    assert response.status == status
    assert "Access-Control-Allow-Origin" not in response.headers


def test_an_allowed_origin_passes_a_preflight(server):
    asked = {"Origin": "http://app.test", "Access-Control-Request-Headers": "authorization"}
    preflight = server.call("OPTIONS", CHAT, **asked)
    assert preflight.headers["Access-Control-Allow-Headers"] == "authorization"
    for response in (preflight, server.call("POST", CHAT, SMALL, **asked)):
        assert response.status < 300
        assert response.headers["Access-Control-Allow-Origin"] == "http://app.test"


def test_a_key_guards_all_but_the_page_and_health(model, tmp_path):
    (tmp_path / "key").write_text("sesame\n")
    for flags, variables in (
        (("--api-key", "sesame"), {}),
        (("--api-key-file", tmp_path / "key"), {}),
        ((), {"THIMBLE_API_KEY": "sesame"}),
    ):
        with Server(model, *flags, env={**os.environ, **variables}) as server:
            posts = [
                ("POST", path, SMALL) for path in (CHAT, RESPONSES, "/v1/completions", "/wipe")
            ]
            gets = [("GET", path) for path in ("/v1/models", "/v1/models/tiny", "/metrics")]
            for request in posts + gets:
                assert server.call(*request).status == 401
                for wrong in ("Bearer sesam", "Bearer sesamE", "Bearer sesame2", "sesame"):
                    assert server.call(*request, Authorization=wrong).status == 401
                assert server.call(*request, Authorization="Bearer sesame").status != 401
            assert server.call("GET", "/health").status == server.call("GET", "/").status == 200
        assert "sesame" not in server.log()


CHUNKED = f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n".encode()
BAD_REQUESTS = {
    "not HTTP": (b"\x16\x03\x01 hello\r\n\r\n", 400, "bad_http"),
    "no host": (b"GET / HTTP/1.1\r\n\r\n", 400, "bad_http"),
    "two hosts": (raw_post(SMALL, headers="Host: other.test\r\n"), 400, "bad_http"),
    "path": (raw_post(SMALL, "/v1/audio/speech"), 404, "unknown_url"),
    "method": (raw_post(SMALL, "/health"), 405, "method_not_allowed"),
    "long header": (raw_post(SMALL, headers=f"A: {'a' * 17000}\r\n"), 431, "headers_too_large"),
    "many headers": (raw_post(SMALL, headers="A: a\r\n" * 3000), 431, "headers_too_large"),
    "long body": (raw_post(SMALL.ljust(65537)), 413, "request_too_large"),
    "long chunks": (CHUNKED + (b"4000\r\n" + b" " * 16384 + b"\r\n") * 5, 413, "request_too_large"),
    "endless chunk size": (CHUNKED + b"1;" + b"a" * 40000, 431, "headers_too_large"),
    "empty": (raw_post(b""), 400, "invalid_json"),
    "cut": (raw_post(SMALL[:-1]), 400, "invalid_json"),
    "list": (raw_post(b"[]"), 400, "invalid_json"),
    "deep": (raw_post(b'{"metadata":' + b"[" * 64 + b"]" * 64 + b"}"), 400, "invalid_json"),
    "not UTF-8": (raw_post(SMALL.replace(b'"a"', b'"\xff"')), 400, "invalid_json"),
    "token": (raw_post(b'{"prompt": [500]}', "/v1/completions"), 400, "invalid_value"),
    "batch": (raw_post(b'{"prompt": ["a", "b"]}', "/v1/completions"), 400, "invalid_value"),
}


@pytest.mark.parametrize("name", BAD_REQUESTS)
def test_a_bad_request_gets_an_error_of_openais_shape(server, name):
    data, *expected = BAD_REQUESTS[name]
    with server.send(data) as connection:
        assert code_of(read_response(connection)) == tuple(expected)


def test_http_as_other_clients_speak_it(server):
    assert server.call("POST", CHAT, SMALL.ljust(65536)).status == 200
    assert server.call("POST", CHAT + "?api-version=1", iter([SMALL[:9], SMALL[9:]])).status == 200
    head, body = raw_post(SMALL, headers="Expect: 100-continue\r\n").split(b"\r\n\r\n")
    with server.send(head + b"\r\n\r\n") as connection:
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(body)
        assert read_response(connection).status == 200

    last = b"HEAD / HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"
    with server.send(raw_post(SMALL) + HEALTH + last) as connection:
        answers = until_closed(connection).split(b"HTTP/1.1 200 OK")[1:]
    assert b"choices" in answers[0] and b'"ok"' in answers[1] and answers[2].endswith(b"\r\n\r\n")

    stream = raw_post(SMALL[:-1] + b', "stream": true}').replace(b"HTTP/1.1", b"HTTP/1.0")
    with server.send(stream) as connection:
        assert re.search(rb"\r\n\r\n(data: {.*}\n\n)+data: \[DONE]\n\n$", until_closed(connection))


def test_idle_and_stalled_clients_are_let_go(model):
    with Server(model, "-c", 100000, "--idle-timeout", 2) as server:
        waiting = server.begin(**ENDLESS)
        with server.connect() as idle, server.send(raw_post(SMALL)[:-5]) as stalled:
            assert until_closed(idle) == b""
            assert code_of(read_response(stalled)) == (408, "request_timeout")
        # It asks for far more than the sockets can buffer, and reads none of it.
        with server.send(b"GET /kiosk.js HTTP/1.1\r\nHost: localhost\r\n\r\n" * 2000) as deaf:
            state = socket.IPPROTO_TCP, socket.TCP_INFO, 1
            wait_until(lambda: deaf.getsockopt(*state) != b"\x01")  # no longer established
        # Waiting for an answer is not being idle.
        assert server.metric("requests_running") == 1
        waiting.close()


def test_connections_are_bounded(model):
    with Server(model, "--max-connections", 2) as server:
        with server.connect(), server.connect(), server.send(HEALTH) as third:
            assert code_of(read_response(third)) == (503, "too_many_connections")
        wait_until(lambda: server.call("GET", "/health").status == 200)


def test_sigterm_finishes_what_was_accepted(model):
    with Server(model, "-c", 100000, "--sessions", 1) as server:
        expected = server.tokens()
        with server.connect() as idle:
            running = server.begin(**ENDLESS)
            server.wait_for(requests_running=1)
            queued = server.begin(max_tokens=12, seed=1, return_token_ids=True)
            server.wait_for(requests_queued=1)
            server.process.terminate()
            assert until_closed(idle) == b""
        with pytest.raises(ConnectionRefusedError):
            server.connect()
        running.close()
        with queued:
            assert json.load(read_response(queued))["choices"][0]["token_ids"] == expected
        assert server.process.wait() == 0


def test_a_drain_that_takes_too_long_ends_with_an_error_event(model):
    with Server(model, "-c", 100000, "--drain-timeout", 0.2) as server:
        with server.begin(stream=True, **ENDLESS) as connection:
            stream = events(read_response(connection))
            next(stream)
            server.process.terminate()
            assert list(stream)[-1]["error"]["code"] == "shutting_down"
        assert server.process.wait() == 0


def test_while_it_reads_its_document_it_says_so_and_can_be_stopped(model, tmp_path):
    (tmp_path / "long.txt").write_text(" a" * 90000)
    server = Server(model, "-c", 100000, "--system-file", tmp_path / "long.txt")
    try:
        wait_until(lambda: "listening" in server.log())
        server.port = int(re.search(r"127.0.0.1:(\d+)", server.log())[1])
        assert server.call("GET", "/health").status == 503
        assert server.chat(status=503)["error"]["code"] == "starting"
        assert server.call("GET", "/").status == 200
    finally:
        server.process.terminate()
    assert server.process.wait() == 0


def with_document(model, prefix, document=DOCUMENT, **options):
    return Server(model, "-c", 4096, "--system-file", document, "--prefix-cache", prefix, **options)


@pytest.fixture(scope="module")
def cold_tokens(model):
    ask = ("-c", 4096, "--system-file", DOCUMENT, "-p", "Hello", "-n", 12, "--seed", 1)
    return result("run", model, *ask)["tokens"]


def test_only_the_document_is_saved_and_a_restart_reuses_it(model, tmp_path, cold_tokens):
    prefix = tmp_path / "prefix"
    # A file that `run` made holds a conversation too.
    thimble(
        "run",
        model,
        "-c",
        4096,
        "--system-file",
        DOCUMENT,
        "-p",
        "Hi",
        "-n",
        2,
        "--prefix-cache",
        prefix,
    )
    with with_document(model, prefix) as server:
        pinned = server.ready["pinned_tokens"]
        saved = prefix.read_bytes(), prefix.stat().st_ino
        for _ in range(2):
            reply = server.chat()
            assert reply["choices"][0]["token_ids"] == cold_tokens
            assert pinned <= reply["usage"]["prompt_tokens_details"]["cached_tokens"] <= pinned + 1
            assert server.call("POST", "/wipe").status == 204
        assert server.metric("kv_blocks", state="cached") == 0
    summary = result("prefix", "inspect", prefix)
    assert summary["tokens"] == summary["pinned_tokens"] == pinned
    with with_document(model, prefix) as server:
        assert server.ready["reused_tokens"] == pinned - 1
        own = [{"role": "system", "content": "Be kind."}, *user("Hello")]
        assert (
            server.chat(messages=own)["usage"]["prompt_tokens_details"]["cached_tokens"]
            > pinned - 5
        )
    assert (prefix.read_bytes(), prefix.stat().st_ino) == saved


def test_with_no_file_the_document_stays_pinned_in_the_arena(model, cold_tokens):
    with Server(model, "-c", 4096, "--cache-tokens", 4096, "--system-file", DOCUMENT) as server:
        for letter in "abcde":
            server.post({"prompt": f" {letter}" * 700}, "/v1/completions")
        assert server.metric("evicted_blocks_total") > 0
        server.call("POST", "/wipe")
        reply = server.chat()
        assert (
            reply["usage"]["prompt_tokens_details"]["cached_tokens"]
            == server.ready["pinned_tokens"]
        )
        assert reply["choices"][0]["token_ids"] == cold_tokens


def test_a_bad_prefix_file_costs_time_and_nothing_else(model, tmp_path, cold_tokens):
    prefix = tmp_path / "prefix"
    with with_document(model, prefix):
        sound = prefix.read_bytes()
    flip_bit(prefix, len(sound) // 2)
    with with_document(model, prefix) as server:
        assert server.metric("refused_blocks_total", reason="checksum") == 1
        assert server.tokens() == cold_tokens
    assert prefix.read_bytes() == sound

    prefix.write_text("A file that is somebody's work, and no cache. " * 9)
    for path in (prefix, tmp_path / "no folder" / "prefix"):
        with with_document(model, path) as server:
            assert server.tokens() == cold_tokens
            assert "warning: " + str(path) in server.log()
    assert prefix.read_text().startswith("A file")


def test_after_sigkill_at_each_call_of_a_save_it_restarts_and_is_right(
    model, tmp_path, cold_tokens
):
    prefix, earlier = tmp_path / "prefix", tmp_path / "earlier.txt"
    earlier.write_text(DOCUMENT.read_text()[:-200])
    with with_document(model, prefix, earlier):
        old = prefix.read_bytes()
    left = []
    for calls in range(100):
        prefix.write_bytes(old)
        preload = {"LD_PRELOAD": str(BIN / "kill_while_saving.so"), "KILL_AFTER_CALLS": str(calls)}
        doomed = with_document(model, prefix, env={**os.environ, **preload}).process
        if doomed.stdout.readline():
            doomed.terminate()
        if doomed.wait() != -signal.SIGKILL:
            break
        left.append((prefix.read_bytes() == old, Path(f"{prefix}.partial").exists()))
        with with_document(model, prefix) as server:
            assert server.tokens() == cold_tokens
            assert server.metric("refused_blocks_total", reason="checksum") == 0
        assert result("prefix", "verify", model, prefix)["damaged_blocks"] == []
        assert not Path(f"{prefix}.partial").exists()
    # It was killed at writes, at the sync and at the rename, and once after the rename.
    assert len(left) >= 5 and left == [(True, True)] * (len(left) - 1) + [(False, False)]


@pytest.mark.skipif(SANITIZED, reason="a sanitizer keeps freed memory")
def test_a_wipe_leaves_nothing_of_a_visitor_in_memory_or_the_log(model):
    secret = "zq-4471-visitor"
    ids = result("tokenize", model, "-p", f" {secret}")["tokens"]
    traces = [secret.encode(), b"".join(token.to_bytes(4, "little") for token in ids[:8])]

    def found():
        regions = list(writable_memory(server.process.pid))
        return [any(trace in region for region in regions) for trace in traces]

    with Server(model, "-c", 100000, "--sessions", 1) as server:
        for text in (f"I am {secret}", f"{'Hello. ' * 900} {secret}"):
            server.chat(text, guided_choice=[f"You are {secret}"], max_tokens=50)
            server.chat(text, status=400, **{secret: 1})
            for schema, status in (({"const": secret}, 200), ({"$ref": secret}, 400)):
                form = {"type": "json_object", "schema": schema}
                server.chat(text, status, response_format=form, logprobs=True, max_tokens=50)
            server.post({"input": text, "instructions": secret, "max_output_tokens": 2}, RESPONSES)
        with server.begin(f"Still {secret}", stream=True, **ENDLESS):
            server.wait_for(requests_running=1)
            assert found() == [True, True]
            assert server.call("POST", "/wipe").status == 204
        server.wait_for(requests_running=0)
        assert found() == [False, False]
    assert secret not in server.log()


@pytest.mark.skipif(SANITIZED, reason="a sanitizer keeps freed memory")
def test_a_wipe_while_every_session_is_busy_forgets_a_finished_visitor_at_once(model):
    ids = result("tokenize", model, "-p", " zq-4471-visitor")["tokens"]
    trace = b"".join(token.to_bytes(4, "little") for token in ids[:8])

    def is_found():
        with server.paused():
            return any(trace in region for region in writable_memory(server.process.pid))

    with Server(model, "-c", 100000, "--sessions", 1) as server:
        server.chat("I am zq-4471-visitor, " * 4)
        with server.begin("Somebody else", stream=True, **ENDLESS):
            server.wait_for(requests_running=1)
            assert is_found()
            assert server.call("POST", "/wipe").status == 204
            assert not is_found()
            assert server.metric("requests_running") == 1


def test_an_empty_key_in_the_environment_is_refused(model):
    env = {**os.environ, "THIMBLE_API_KEY": ""}
    assert "THIMBLE_API_KEY" in failure("serve", model, "--port", 0, env=env, status=2, timeout=20)


def test_a_crash_writes_no_core_dump(model):
    def allow_dumps():
        hard = resource.getrlimit(resource.RLIMIT_CORE)[1]
        resource.setrlimit(resource.RLIMIT_CORE, (hard, hard))

    with Server(model, preexec_fn=allow_dumps) as server:
        assert resource.prlimit(server.process.pid, resource.RLIMIT_CORE) == (0, 0)


def test_no_client_learns_from_the_cache_what_another_has_sent(model):
    def cached(address="127.0.0.1", **body):
        connection = socket.create_connection(("127.0.0.1", server.port), 60, (address, 0))
        with connection:
            request = {"messages": user("My PIN is 4471"), "max_tokens": 1, **body}
            connection.sendall(raw_post(json.dumps(request).encode()))
            usage = json.load(read_response(connection))["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"], usage["prompt_tokens"]

    with Server(model, "-c", 1024, "--system", "Open daily.") as server:
        for client in ({}, {"address": "127.0.0.2"}, {"user": "u"}, {"prompt_cache_key": "u"}):
            assert cached(**client)[0] == server.ready["pinned_tokens"]
            reused, prompt = cached(**client)
            assert reused == prompt - 1
