"""Model and prefix files that are rewritten, cut, replaced and restored while they are in use."""

import json
import mmap
import os
import random
import shutil
import subprocess
import threading
import time

import pytest
from command import BIN, FIXTURES, SANITIZED, SCALE, Chat, result, thimble
from models import copy_fixture, pack
from server import CHAT, ENDLESS, Server, events, read_response, user, wait_until

DOCUMENT = (FIXTURES / "prose.txt").read_text()[:300]
FLAGS = ("-c", 1024, "--system", DOCUMENT, "--temp", 0)
GREEDY = (*FLAGS, "-n", 12, "--ignore-end")


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    """For each family, two whole models of one size that give other replies."""
    made = {}
    for family in ("llama", "gemma3", "qwen3_5", "lfm2"):
        folder = copy_fixture(tmp_path_factory.mktemp(family) / "source", family)
        first = pack(folder).read_bytes()
        second = pack(folder, "--conditioning", "centre").read_bytes()
        assert len(first) == len(second) and first != second
        made[family] = first, second
    return made


@pytest.fixture
def live(model, tmp_path):
    return shutil.copy(model, tmp_path / "live.thimble")


def overwrite(path, data, offset=0):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def rename_over(path, data):
    path.with_suffix(".new").write_bytes(data)
    path.with_suffix(".new").replace(path)


def health(server):
    response = server.call("GET", "/health")
    return response.status, json.loads(response.body)


def wait_until_healthy(server):
    wait_until(lambda: health(server)[0] == 200)


def cold_tokens(model, text="Hello", *flags):
    return result("run", model, *GREEDY, "-p", text, *flags)["tokens"]


def served_tokens(server, text="Hello"):
    return server.tokens(text, **ENDLESS)


@pytest.mark.parametrize("put", [overwrite, rename_over, lambda path, data: path.write_bytes(data)])
def test_the_server_ends_its_replies_and_takes_up_another_model(live, folder, put):
    other = pack(folder, "--weights", "q4")
    flags = ("-c", 100000, "--system", DOCUMENT, "--temp", 0)
    with Server(live, *flags) as server, server.begin(stream=True, **ENDLESS) as connection:
        server.wait_for(requests_running=1)
        put(live, other.read_bytes())
        *_, last = events(read_response(connection))
        assert last["error"]["code"] == "model_changed"
        wait_until_healthy(server)
        assert served_tokens(server) == cold_tokens(other)


def test_a_damaged_model_fails_health_with_the_reason_until_it_is_whole(live, model):
    whole = model.read_bytes()
    damages = {
        "checksum": lambda: overwrite(live, bytes(4096), len(whole) // 2),
        "cut short": lambda: os.truncate(live, len(whole) // 2),
        "metadata": lambda: overwrite(live, b"\xff" * 4096, 64),
        "No such file": live.unlink,
    }
    with Server(live, *FLAGS) as server:
        for reason, damage in damages.items():
            damage()
            assert reason in server.chat(status=503)["error"]["message"]
            status, body = health(server)
            assert status == 503 and reason in body["error"]["message"]
            assert server.metric("arena_bytes") > 0 and server.call("POST", "/wipe").status == 204
            live.write_bytes(whole)
            wait_until_healthy(server)
            assert served_tokens(server) == cold_tokens(model)


def test_a_model_that_is_only_touched_interrupts_nothing(live):
    with Server(live, "-c", 100000, "--temp", 0) as server:
        body = {"stream": True, "max_tokens": 1500, "return_token_ids": True, **ENDLESS}
        with server.begin(**body) as connection:
            chunks = events(read_response(connection))
            next(chunks)
            live.chmod(0o600)
            *chunks, done = chunks
        assert done == "[DONE]" and "loading again" not in server.log()
        tokens = [token for chunk in chunks for token in chunk["choices"][0]["token_ids"]]
        assert tokens == server.tokens(max_tokens=1500, **ENDLESS)


def test_rot_that_leaves_no_trace_in_the_files_times_is_caught_while_idle(live):
    with live.open("r+b") as file, mmap.mmap(file.fileno(), 0) as pages:
        # Only the first write to a page of a mapping changes the file's times.
        pages[-1000] ^= 0
        with Server(live, *FLAGS) as server:
            before = live.stat().st_ctime_ns
            pages[-1000] ^= 4
            if live.stat().st_ctime_ns != before:
                pytest.skip("this file system notes every write")
            wait_until(lambda: "checksum" in server.log())
            assert health(server)[0] == 503


def test_the_server_takes_up_a_new_document(model, tmp_path):
    document = tmp_path / "document.txt"
    document.write_text("Closed on Mondays.")
    with Server(model, "-c", 1024, "--temp", 0, "--system-file", document) as server:
        document.write_text(" \n")
        assert "is blank" in health(server)[1]["error"]["message"]
        document.write_text(DOCUMENT)
        wait_until_healthy(server)
        assert served_tokens(server) == cold_tokens(model)
        document.write_text(DOCUMENT)
        assert health(server)[0] == 200


def test_the_server_packs_a_gguf_file_again_when_it_is_replaced(private_caches):
    live = shutil.copy(FIXTURES / "qwen3" / "model.gguf", private_caches / "live.gguf")
    with Server(live, *FLAGS) as server:
        other = (FIXTURES / "qwen2" / "model.gguf").read_bytes()
        live.write_bytes(other[:-5000])
        assert health(server)[0] == 503
        live.write_bytes(other)
        wait_until_healthy(server)
        assert served_tokens(server) == cold_tokens(FIXTURES / "qwen2" / "model.gguf")


def test_weights_that_are_damaged_for_a_while_reach_no_reply_and_no_prefix_file(live, tmp_path):
    whole, prefix = live.read_bytes(), tmp_path / "prefix"
    middle = len(whole) // 2
    with Chat(live, *GREEDY, "--prefix-cache", prefix, status=1) as chat:
        overwrite(live, bytes(4096), middle)
        assert "has changed" in chat.say("Hello")
        overwrite(live, whole[middle : middle + 4096], middle)
        assert chat.say("Hello")["tokens"] == cold_tokens(live)
    ask = ("run", live, *GREEDY, "-p", "Hello")
    hit = result(*ask, "--prefix-cache", prefix)
    assert hit["reused_tokens"] > 100 and hit["logits_hash"] == result(*ask)["logits_hash"]


def cached_tokens_of_visitors(server, count):
    reused = []
    for _ in range(count):
        reply = server.chat(**ENDLESS)
        reused.append(reply["usage"]["prompt_tokens_details"]["cached_tokens"])
        assert server.call("POST", "/wipe").status == 204
    return reused, reply["choices"][0]["token_ids"]


@pytest.mark.parametrize("family", ["llama", "gemma3", "qwen3_5", "lfm2"])
def test_a_pinned_document_is_computed_again_once(pairs, tmp_path, family):
    model, prefix = tmp_path / "model.thimble", tmp_path / "prefix"
    model.write_bytes(pairs[family][0])
    thimble("prefix", "build", model, "--system", DOCUMENT, "-c", 1024, "-o", prefix)
    whole, cold = prefix.read_bytes(), cold_tokens(model)

    def flip(offset):
        return lambda: overwrite(prefix, bytes([whole[offset] ^ 4]), offset)

    damages = [flip(len(whole) * tenth // 10 - 1) for tenth in (3, 7, 10)]
    for damage in (*damages, lambda: prefix.write_bytes(whole[:300])):
        prefix.write_bytes(whole)
        with Server(model, *FLAGS, "--prefix-cache", prefix) as server:
            pinned = server.ready["pinned_tokens"]
            damage()
            (_, *later), tokens = cached_tokens_of_visitors(server, 3)
            assert tokens == cold and min(later) >= pinned - 8


class Vandal(threading.Thread):
    """Until it is stopped, does seeded harm to files, and puts whole ones back between times."""

    def __init__(self, seed, versions, pause_seconds):
        super().__init__()
        self.pause_seconds = pause_seconds
        self.draw, self.versions, self.stopped = random.Random(seed), versions, threading.Event()

    def harm(self, path, whole):
        draw = self.draw
        offset = draw.choice([draw.randrange(2048), draw.randrange(len(whole))])
        harms = [
            lambda: overwrite(path, bytes(4096), offset),
            lambda: overwrite(path, draw.randbytes(draw.choice([1, 4096, 65536])), offset),
            lambda: os.truncate(path, offset),
            lambda: rename_over(path, whole[:offset]),
            lambda: None,
        ]
        draw.choice(harms)()

    def run(self):
        draw = self.draw
        while not self.stopped.wait(draw.uniform(0, self.pause_seconds)):
            path, versions = draw.choice(list(self.versions.items()))
            self.harm(path, versions[0])
            time.sleep(draw.choice([0, 0.002, 0.03]))
            restore = draw.choice([overwrite, rename_over, type(path).write_bytes])
            restore(path, draw.choices(versions, [4, 1][: len(versions)])[0])

    def __enter__(self):
        self.start()

    def __exit__(self, *_):
        self.stopped.set()
        self.join()


class Scene:
    """A model and a prefix file to be harmed, and what cold runs on whole models give."""

    flags = (*FLAGS, "-n", 400)

    def __init__(self, folder, pair, seed):
        self.model, self.prefix = folder / "live.thimble", folder / "live.prefix"
        self.whole = [folder / f"{number}.thimble" for number in range(2)]
        for path, data in zip((*self.whole, self.model), (*pair, pair[0]), strict=True):
            path.write_bytes(data)
        thimble("prefix", "build", self.model, *FLAGS[:4], "-o", self.prefix)
        began = time.monotonic()
        self.cold = [result(*self.ask(path)) for path in self.whole]
        # On any machine, some replies must fit between two harms and some must not.
        pause_seconds = max(0.1, 1.5 * (time.monotonic() - began))
        versions = {self.model: pair, self.prefix: [self.prefix.read_bytes()]}
        self.vandal = Vandal(seed, versions, pause_seconds)
        self.outcomes = []
        self.files_left = set()

    def ask(self, model):
        return ("run", model, *self.flags, "--ignore-end", "-p", "Hello")

    def rounds(self):
        """Goes on until it has seen both replies and errors."""
        deadline = time.monotonic() + 300
        while min(map(self.outcomes.count, (True, False))) < (3 if SANITIZED else 15) * SCALE:
            assert time.monotonic() < deadline + 10 * SCALE, self.outcomes
            yield
            self.files_left.add(self.prefix.read_bytes())

    def note(self, reply):
        """A reply in JSON, or an error's message."""
        self.outcomes.append(isinstance(reply, dict))
        if isinstance(reply, dict):
            assert reply["logits_hash"] in [cold["logits_hash"] for cold in self.cold]
        else:
            assert "error: " in reply and "live." in reply, reply

    def check_files_left(self):
        for data in self.files_left:
            self.prefix.write_bytes(data)
            for model, cold in zip(self.whole, self.cold, strict=True):
                hit = result(*self.ask(model), "--prefix-cache", self.prefix, "--prefix-read-only")
                assert hit["logits_hash"] == cold["logits_hash"]


@pytest.fixture(params=enumerate(["llama", "gemma3", "qwen3_5"]), ids=lambda each: each[1])
def scene(request, pairs, tmp_path):
    seed, family = request.param
    made = Scene(tmp_path, pairs[family], seed)
    yield made
    made.check_files_left()


def test_run_gives_a_cold_runs_reply_or_an_error(scene):
    command = [BIN / "thimble", *scene.ask(scene.model), "--prefix-cache", scene.prefix, "--json"]
    with scene.vandal:
        for _ in scene.rounds():
            done = subprocess.run(list(map(str, command)), capture_output=True, check=False)
            assert done.returncode in (0, 1), done.stderr
            scene.note(json.loads(done.stdout) if done.stdout else done.stderr.decode())


def test_chat_gives_a_cold_runs_reply_or_an_error(scene):
    flags = (*scene.flags, "--ignore-end", "--prefix-cache", scene.prefix)
    with scene.vandal:
        for _ in scene.rounds():
            with Chat(scene.model, *flags, status=None) as chat:
                for _ in range(4):
                    chat.send("/reset")
                    scene.note(chat.say("Hello"))


def test_serve_gives_a_cold_runs_reply_or_an_error_and_recovers(scene):
    body = {"messages": user("Hello"), "return_token_ids": True, **ENDLESS}
    expected = [cold["tokens"] for cold in scene.cold]
    with Server(scene.model, *scene.flags, "--prefix-cache", scene.prefix) as server:
        with scene.vandal:
            for _ in scene.rounds():
                for _ in range(8):
                    response = server.call("POST", CHAT, body)
                    reply = json.loads(response.body)
                    if response.status == 200:
                        assert reply["choices"][0]["token_ids"] in expected
                    else:
                        assert response.status == 503 and reply["error"]["message"]
                time.sleep(0.02)
                scene.outcomes.append(response.status == 200)
        scene.model.write_bytes(scene.whole[1].read_bytes())
        wait_until_healthy(server)
        assert server.post(body)["choices"][0]["token_ids"] == expected[1]
