"""The image that answers from documents, under qemu."""

import os
import random
import re
import shutil
import socket
import struct
from dataclasses import dataclass
from pathlib import Path

import pexpect
import pytest
from command import FIXTURES, REAL_ENCODERS, ROOT, result, skip_if_offline, thimble
from devices import run
from images import M55, PRESETS, boot, build_folder, figure, on_boards, run_script, using

MUSEUM = FIXTURES / "museum"
TINY = ("--embedder", FIXTURES / "bert_embedder")
# The tiny model's weights are random, so this decides for it.
ALWAYS = ("--strictness", -100)
QUESTIONS = ("When are you open?", "Can I swim here?", "Is the café near, Zoë?")
TURN = re.compile(r"(.*)\[(answered|declined) in \d+ ms, score bits (\w+)\]", re.DOTALL)
# A millisecond of the board's clock is then 62,500 instructions.
COUNTED_TIME = ("-icount", "shift=4,sleep=off")


@dataclass
class Manual:
    board: str
    path: Path
    documents: Path = MUSEUM
    options: tuple = TINY  # for run.sh alone
    flags: tuple = ALWAYS  # for run.sh and the command alike

    def __post_init__(self):
        options = ("--documents", self.documents, *self.options, *self.flags)
        run_script(self.board, *options, "-o", self.path)
        self.index = self.path.with_suffix(".index")
        shutil.copy(build_folder(self.board) / "firmware/manual/manual.index", self.index)

    def check(self, transcript, *questions):
        """Each reply must be the host's, in its text and in its score's bits."""
        turns = [turn.partition("\n")[2] for turn in transcript.split("\n> ")[1:]]
        found = [match.groups() for turn in turns if (match := TURN.match(turn))]
        assert len(found) == len(questions), transcript
        for (text, outcome, bits), question in zip(found, questions, strict=True):
            search = ("search", self.index, "-p", question, *self.flags)
            host = result(*search)
            assert text == thimble(*search)[0]
            assert (outcome == "answered") == host["answered"]
            assert int(bits, 16) == int.from_bytes(struct.pack(">f", host["score"]), "big")

    def with_index(self, other):
        whole, index = self.path.read_bytes(), self.index.read_bytes()
        assert whole.count(index) == 1 and len(other) == len(index)
        path = self.path.with_name("altered.elf")
        path.write_bytes(whole.replace(index, other))
        return path

    def address_of(self, name):
        return int(re.search(rf"^(\w+) \w {name}$", run("nm", self.path), re.MULTILINE)[1], 16)


@pytest.fixture(scope="module")
def manual(tmp_path_factory):
    return Manual(M55, tmp_path_factory.mktemp("manual") / "manual.elf")


@pytest.fixture
def running(manual, tmp_path):
    """The image at its prompt, and a way to read and write the board's memory."""
    port = tmp_path / "qtest"
    qemu = ("-accel", "tcg", "-qtest", f"unix:{port},server=on,wait=off", "-qtest-log", os.devnull)
    spawn = pexpect.spawn(str(ROOT / "firmware/boot.sh"), [M55, str(manual.path), *qemu])
    spawn.timeout = 300
    spawn.expect_exact("\n> ")
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(port))

        def memory(command):
            connection.sendall(f"{command}\n".encode())
            return connection.makefile().readline()

        yield spawn, memory
    spawn.close(force=True)


@pytest.mark.parametrize("board", on_boards(*PRESETS))
def test_every_board_gives_the_hosts_passages(board, tmp_path):
    manual = Manual(board, tmp_path / "manual.elf")
    out = boot(board, manual.path, "\n".join(QUESTIONS))
    manual.check(out, *QUESTIONS)
    assert "checksums right" in out and "the score equals the host's" in out


@using(M55)
def test_one_command_boots_an_index_and_declines_with_the_operators_text(manual):
    text = 'Ask "Zoë"; she knows 100% of ${it}\\n.'
    flags = ("--strictness", 100, "--no-answer", text)
    out = run_script(M55, "--documents", manual.index, *flags, stdin=b"When?")
    assert f"> When?\r\n{text}\r\n[declined in " in out


@using(M55)
def test_bad_input_gets_an_error_and_the_next_question_its_answer(manual):
    bad = (b"", b"  ", b"caf\xc3", b"? " * 200, b"x" * 3000, b"\x00\x1b\x07")
    out = boot(M55, manual.path, b"\n".join([*bad, b"When?"]))
    causes = ("is empty", "not valid UTF-8", "too many tokens", "has 3000 bytes")
    for error, cause in zip(re.findall(r"error: .*", out), causes, strict=True):
        assert cause in error
    manual.check(out, "When?")


@using(M55)
def test_a_damaged_index_does_not_start(manual):
    index = manual.index.read_bytes()
    for offset in (0, 200, len(index) - 1, random.Random(2).randrange(len(index))):
        damaged = index[:offset] + bytes([index[offset] ^ 16]) + index[offset + 1 :]
        out = boot(M55, manual.with_index(damaged), "When?", status=1)
        assert re.search(r"index: .*damaged.*\nrefusing to start\n$", out), offset


@using(M55)
def test_another_score_than_the_hosts_fails_the_self_test(manual, tmp_path):
    documents = shutil.copytree(MUSEUM, tmp_path / "museum")
    for path in documents.iterdir():
        path.write_text(path.read_text().replace("e", "a"))
    size = manual.index.stat().st_size
    thimble("index", documents, *TINY, "--no-rerank", "--fit", size, "-o", tmp_path / "b.index")
    other = (tmp_path / "b.index").read_bytes().ljust(size, b"\0")
    out = boot(M55, manual.with_index(other), "When?", status=1)
    assert out.endswith("the score differs from the host's\nrefusing to start\n")


@using(M55)
def test_an_index_that_rots_while_the_image_is_idle_stops_it(manual, running):
    spawn, memory = running
    assert spawn.expect([pexpect.TIMEOUT, "damaged"], timeout=1.5) == 0
    index = manual.index.read_bytes()
    memory(f"writeb {manual.address_of('index_file') + len(index) - 9} {index[-9] ^ 1}")
    spawn.expect(r"index: .*damaged.*refusing to go on", timeout=60)
    assert spawn.wait() == 1


@using(M55)
def test_nothing_of_a_question_stays_in_ram(manual, running):
    spawn, memory = running
    start, end = manual.address_of("link_ram_start"), manual.address_of("link_bss_end")

    def ram():
        return bytes.fromhex(memory(f"read {start} {end - start}").removeprefix("OK 0x"))

    spawn.send("Is my pin Xyzzy?")
    spawn.expect_exact("Xyzzy?")
    assert b"xyzzy" in ram().lower()
    spawn.send("\r")
    spawn.expect(r"score bits (\w+)\]\r+\n> ")
    score = int(spawn.match[1], 16).to_bytes(4, "little")
    left = ram()
    assert b"xyzzy" not in left.lower() and score not in left


@using(M55)
def test_what_cannot_be_built_is_refused_with_its_cause(searchable, tmp_path):
    def refusal(*options, status=1):
        return run_script(M55, *options, "-o", tmp_path / "a.elf", status=status)

    documents = ("--documents", MUSEUM, *TINY)
    assert "at its smallest" in refusal(*documents, "--flash", "270K")
    assert "does not fit in 30720 bytes of RAM" in refusal(*documents, "--ram", "30K")
    assert "has a reranker" in refusal("--documents", searchable[1])
    assert "missing.md" in refusal("--documents", tmp_path / "missing.md")
    assert "must be a number" in refusal(*documents, "--strictness", "1;2")
    assert "no model" in refusal("a-model", *documents, status=2)
    assert "is for a model" in refusal(*documents, "-n", 5, status=2)
    assert "needs --documents" in refusal("a-model", *TINY, status=2)
    assert not (tmp_path / "a.elf").exists()


@using(M55)
def test_the_real_model_and_20000_words_fit_16_mib_and_512_kib(tmp_path):
    skip_if_offline("tokenize", REAL_ENCODERS[0], "-p", "Hello")
    documents = shutil.copytree(MUSEUM, tmp_path / "documents")
    prose = (ROOT / "tools/calibrate/held_out.txt").read_text()
    copies = -(-20_000 // len(prose.split()))
    (documents / "more.md").write_text("".join(f"# Part {n}\n\n{prose}\n" for n in range(copies)))
    limits = ("--flash", "16M", "--ram", "512K")
    manual = Manual(M55, tmp_path / "real.elf", documents, options=limits, flags=())
    questions = ("Are dogs allowed?", "What is the wifi password?")
    # Only this model searches for long enough that Ctrl-C is sure to arrive meanwhile.
    out = boot(M55, manual.path, "Tea?\n\x03" + "\n".join(questions), qemu=COUNTED_TIME)
    manual.check(out, *questions)
    assert "> Tea?\n[cancelled]\n" in out
    assert "allowed?\nDogs must wait outside" in out and "password?\nSorry" in out
    assert figure(out, "memory: N bytes of RAM") <= 512 << 10
    assert manual.address_of("link_code_bytes") + manual.address_of("link_files_bytes") <= 16 << 20
    assert figure(out, "longest step: N ms") * 62_500 < 20_000_000
