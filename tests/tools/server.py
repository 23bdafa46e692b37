"""Runs `thimble serve` for the tests, on a free port of the loopback address."""

import contextlib
import http.client
import json
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from command import BIN
from prometheus_client.parser import text_string_to_metric_families

CHAT = "/v1/chat/completions"
RESPONSES = "/v1/responses"
PATIENCE = 60

# With a context of 100,000 this runs until its client leaves.
ENDLESS = {"ignore_eos": True}


def user(text):
    return [{"role": "user", "content": text}]


def function(name, parameters=None, **more):
    """A tool, as a chat declares it."""
    return {"type": "function", "function": {"name": name, "parameters": parameters, **more}}


def flat(tool):
    """The same, as the Responses API has it."""
    return {"type": "function", **tool["function"]}


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def events(response):
    for line in response:
        if line.startswith(b"data: "):
            yield "[DONE]" if line == b"data: [DONE]\n" else json.loads(line[6:])


def raw_post(body, path=CHAT, headers=""):
    head = (
        f"POST {path} HTTP/1.1\r\nHost: localhost\r\n{headers}Content-Length: {len(body)}\r\n\r\n"
    )
    return head.encode() + body


def read_response(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response


def writable_memory(pid):
    with Path(f"/proc/{pid}/mem").open("rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, permissions = line.split()[:2]
            if permissions.startswith("rw"):
                start, end = (int(address, 16) for address in span.split("-"))
                memory.seek(start)
                yield memory.read(end - start)


class Server:
    def __init__(self, model, *flags, port=0, program=(BIN / "thimble",), **options):
        self.errors = tempfile.TemporaryFile()  # noqa: SIM115
        command = [*program, "serve", model, "--json", "-t", 1, "--port", port, *flags]
        self.process = subprocess.Popen(
            list(map(str, command)), stdout=subprocess.PIPE, stderr=self.errors, **options
        )

    def __enter__(self):
        line = self.process.stdout.readline()
        assert line, self.log()
        self.ready = json.loads(line)
        self.url = self.ready["url"]
        self.port = int(self.url.rsplit(":", 1)[1])
        return self

    def __exit__(self, error, *_):
        if self.process.returncode is None:
            self.process.kill() if error else self.process.terminate()
            status = self.process.wait(PATIENCE)
            assert error or status == 0, self.log()
        assert "Sanitizer" not in self.log() and "runtime error" not in self.log(), self.log()

    def log(self):
        return Path(f"/proc/self/fd/{self.errors.fileno()}").read_text(errors="replace")

    @contextlib.contextmanager
    def paused(self):
        self.process.send_signal(signal.SIGSTOP)
        yield
        self.process.send_signal(signal.SIGCONT)

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=PATIENCE)

    def send(self, data):
        """Returns the socket, whose closing is the client's leaving."""
        connection = self.connect()
        connection.sendall(data)
        return connection

    def begin(self, text="Hello", **body):
        return self.send(raw_post(json.dumps({"messages": user(text), **body}).encode()))

    def call(self, method, path, body=None, **headers):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        connection.request(
            method, path, json.dumps(body) if isinstance(body, dict) else body, headers
        )
        response = connection.getresponse()
        response.body = response.read()
        connection.close()
        return response

    def post(self, body, path=CHAT, status=200):
        response = self.call("POST", path, body)
        assert response.status == status, response.body
        return json.loads(response.body)

    def chat(self, text="Hello", status=200, **body):
        defaults = {"messages": user(text), "max_tokens": 12, "seed": 1, "return_token_ids": True}
        return self.post({**defaults, **body}, status=status)

    def stream(self, body, path=CHAT):
        with self.send(raw_post(json.dumps({**body, "stream": True}).encode(), path)) as connection:
            response = read_response(connection)
            assert response.status == 200, response.read()
            return [event for event in events(response) if event != "[DONE]"]

    def tokens(self, text="Hello", **body):
        return self.chat(text, **body)["choices"][0]["token_ids"]

    def check_same_prompt(self, first, second):
        """Each is a body and a path. Only the very same tokens are reused."""
        self.call("POST", "/wipe")
        counts = []
        for body, path in (first, second):
            kind = "input" if path == RESPONSES else "prompt"
            limit = "max_output_tokens" if path == RESPONSES else "max_tokens"
            usage = self.post({**body, limit: 1}, path)["usage"]
            counts.append(usage[f"{kind}_tokens"])
        assert counts == [usage[f"{kind}_tokens_details"]["cached_tokens"] + 1] * 2

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.call("GET", "/metrics").body.decode())
        samples = [sample for family in families for sample in family.samples]
        return next(s.value for s in samples if (s.name, s.labels) == (f"thimble_{name}", labels))

    def wait_for(self, **values):
        wait_until(lambda: all(self.metric(name) == value for name, value in values.items()))
