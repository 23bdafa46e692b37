"""Builds firmware images with the command that users have, and talks to them."""

import re
from dataclasses import dataclass
from pathlib import Path

import pytest
from command import BIN, ROOT, result
from devices import run

M55, M7, RV32 = "mps3-an547", "mps2-an500", "virt-rv32"
PRESETS = {"virt": "cortex-a", M55: "cortex-m55", M7: "cortex-m7", RV32: "riscv32"}
SYSTEM = ROOT / "firmware" / "assistant" / "system.txt"
REPLY = re.compile(
    r"(?P<text>.*)\n\[(?P<stop_reason>\w+): (?P<count>\d+) tokens in \d+ ms, "
    r"(?P<reused>\d+) of (?P<prompt_tokens>\d+) prompt tokens reused, logits (?P<hash>\w{16})\]\n",
    re.DOTALL,
)


def using(board):
    """A board's images are built in one folder, so its tests stay on one worker."""
    return pytest.mark.xdist_group(board)


def on_boards(*boards, long=()):
    """Parameters for a test that runs on `boards`, and with --long on those in `long` too."""
    always = [pytest.param(board, marks=using(board)) for board in boards]
    return always + [pytest.param(board, marks=[using(board), pytest.mark.long]) for board in long]


def build_folder(board):
    return ROOT / f"build-{PRESETS[board]}"


def run_script(*args, **options):
    script = ROOT / "firmware" / "run.sh"
    return run(script, *args, env={"THIMBLE_COMMAND": BIN / "thimble"}, **options)


def boot(board, image, typed="", qemu=(), status=0):
    typed = typed if isinstance(typed, bytes) else typed.encode()
    out = run(ROOT / "firmware" / "boot.sh", board, image, *qemu, stdin=typed, status=status)
    return out.replace("\r\n", "\n")


def replies(transcript):
    turns = [turn.partition("\n")[2] for turn in transcript.split("\n> ")[1:]]
    return [match.groupdict() for turn in turns if (match := REPLY.match(turn + "\n"))]


@dataclass
class Image:
    board: str
    model: Path
    path: Path
    tokens: int = 10
    system: Path = SYSTEM
    flags: tuple = ("-c", 384)  # for run.sh and the command alike
    options: tuple = ()  # for run.sh alone

    def __post_init__(self):
        options = ("--system-file", self.system, "-n", self.tokens, *self.flags)
        run_script(self.board, self.model, *options, *self.options, "-o", self.path)
        self.prefix = (build_folder(self.board) / "firmware/image/system.prefix").read_bytes()

    def boot(self, typed="", **options):
        return boot(self.board, self.path, typed, **options)

    def replacing(self, part, replacement):
        """A copy of the image with other bytes in its read-only memory."""
        whole = self.path.read_bytes()
        assert whole.count(part) == 1 and len(part) == len(replacement)
        path = self.path.with_name("altered.elf")
        path.write_bytes(whole.replace(part, replacement))
        return path

    def flipping(self, part, offset):
        return self.replacing(part, part[:offset] + bytes([part[offset] ^ 16]) + part[offset + 1 :])

    def check(self, transcript, *questions):
        """Each reply must be what a cold run gives on the host. Returns them."""
        found = replies(transcript)
        found = [reply for reply in found if reply["stop_reason"] != "cancelled"]
        assert len(found) == len(questions), transcript
        for reply, question in zip(found, questions, strict=True):
            prompt = ("--system-file", self.system, "-p", question, "--no-thinking")
            host = result("run", self.model, *prompt, "-n", self.tokens, "--temp", 0, *self.flags)
            assert reply["hash"] == host["logits_hash"]
            assert reply["text"] == host["text"]
            assert reply["stop_reason"] == host["stop_reason"]
            assert int(reply["prompt_tokens"]) == host["prompt_tokens"]
        return found


def figure(transcript, pattern):
    match = re.search(pattern.replace("N", r"(\d+)"), transcript)
    assert match, transcript
    return int(match[1])
