"""Runs the `thimble` command for the tests."""

import contextlib
import json
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "tests" / "fixtures"
BIN = Path(os.environ.get("THIMBLE_BUILD", ROOT / "build")).resolve() / "bin"
SANITIZED = BIN.parent.name.endswith("san")
# How many times over the seeded tests run.
SCALE = int(os.environ.get("THIMBLE_TEST_SCALE", "1"))
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REAL_ENCODERS = ("sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2")


def thimble(*args, status=0, stdin=b"", **options):
    done = subprocess.run(
        [BIN / "thimble", *map(str, args)], input=stdin, capture_output=True, check=False, **options
    )
    out, err = done.stdout.decode(), done.stderr.decode(errors="replace")
    assert done.returncode == status, err
    assert "Sanitizer" not in err and "runtime error" not in err, err
    return out, err


def result(*args, **options):
    return json.loads(thimble(*args, "--json", **options)[0])


def failure(*args, status=1, **options):
    out, err = thimble(*args, status=status, **options)
    assert out == ""
    return err


class Chat:
    """`thimble chat`, a turn at a time. With a `status` of None, it may end with 0 or 1."""

    def __init__(self, model, *flags, status=0):
        self.statuses = (0, 1) if status is None else (status,)
        command = [BIN / "thimble", "chat", model, "--json", *flags]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self.process = subprocess.Popen(list(map(str, command)), bufsize=0, **pipes)

    def __enter__(self):
        # A line that is not UTF-8 gets an error, which shows that the files have been opened.
        self.last_error = self.say(b"\xff")
        return self

    def __exit__(self, *_):
        rest = self.process.communicate()[0].decode()
        assert self.process.returncode in (*self.statuses, 1 if "1 of the messages" in rest else 0)
        assert "Sanitizer" not in rest and "runtime error" not in rest, rest

    def send(self, line):
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write((line if isinstance(line, bytes) else line.encode()) + b"\n")

    def say(self, line):
        """The reply's JSON, or the message of an error."""
        self.send(line)
        while printed := self.process.stdout.readline().decode():
            if printed.startswith("{"):
                return json.loads(printed)
            if "error: " in printed and "is not saved" not in printed:
                return printed
        return self.last_error


def flip_bit(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 4
    path.write_bytes(data)


def skip_if_offline(*args):
    """Runs a command that has to download a model. In CI it may not fail."""
    done = subprocess.run([BIN / "thimble", *args], capture_output=True, text=True, check=False)
    could_not_download = done.returncode == 1 and any(
        sign in done.stderr for sign in ("http", "HF_HUB_OFFLINE")
    )
    if could_not_download and not os.environ.get("CI"):
        pytest.skip(f"THE REAL MODEL IS NOT TESTED: {done.stderr.strip()}")
    assert done.returncode == 0, done.stderr


def real_model():
    """As it is packed on first use, unless THIMBLE_TEST_MODEL names a packed copy.

    The long tests get what `pack` makes, once for each build, which takes minutes.
    """
    if packed := os.environ.get("THIMBLE_TEST_MODEL"):
        return Path(packed)
    if SCALE == 1:
        skip_if_offline("plan", REAL_MODEL)
        return Path(result("plan", REAL_MODEL)["model_file"])
    path = BIN.parent / "real.thimble"
    if path.exists() and path.stat().st_mtime > (BIN / "thimble").stat().st_mtime:
        return path
    skip_if_offline("pack", REAL_MODEL, "-o", path)
    return path


def leaf_commands(parent=None):
    """The description of each command that can be run, from `help --json`."""
    parent = parent or result("help")
    return [leaf for each in parent["commands"] for leaf in leaf_commands(each)] or [parent]
