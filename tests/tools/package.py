"""The Python package, as tools/test.sh has installed it from its wheel."""

import subprocess
import sys
import textwrap

import pytest
from command import SANITIZED

if SANITIZED:
    pytest.skip("the wheel is not built with sanitizers", allow_module_level=True)
thimble = pytest.importorskip("thimble", reason="tools/test.sh installs the Python package")

# A tiny model then says a lot, and the same each time.
ENDLESS = {"seed": 1, "temperature": 1, "allow_loops": True, "logit_bias": {0: -100, 2: -100}}


def start_script(script, *arguments):
    """In an interpreter of its own, with the first argument as `name`."""
    start = f"import os, signal, sys, threading, thimble\nname, ENDLESS = sys.argv[1], {ENDLESS}\n"
    # A job that a shell has put in the background inherits an ignored SIGINT.
    start += "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    command = [sys.executable, "-uc", start + textwrap.dedent(script), *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def output_of(process, status=0):
    try:
        out, err = process.communicate(timeout=120)
    finally:
        process.kill()
    assert (process.returncode, err) == (status, "")
    return out


def run_script(script, *arguments, status=0):
    return output_of(start_script(script, *arguments), status)
