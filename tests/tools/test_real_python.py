"""The Python examples of the README and the manual, on a real model."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from command import BIN, REAL_MODEL, ROOT, SCALE, skip_if_offline
from package import thimble

EXAMPLE = ROOT / "tests/examples/assistant.py"


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_readme_shows_the_example_that_is_run():
    if not (blocks := python_blocks("README.md")):
        pytest.skip("the README has no Python")
    assert blocks == [EXAMPLE.read_text()]


@pytest.mark.parametrize("source", ["the wheel", "a git URL"])
def test_the_example_runs_in_a_fresh_environment(source, real_encoders, tmp_path):
    if source == "a git URL" and SCALE == 1:
        pytest.skip("it compiles everything again, so it is left to tools/test.sh --long")
    skip_if_offline("tokenize", REAL_MODEL, "-p", "Hello")
    [wheel] = (BIN.parent / "wheel").glob("thimble-*.whl")
    package = wheel if source == "the wheel" else f"git+{ROOT.as_uri()}"
    variables = {name: value for name, value in os.environ.items() if "PYTHON" not in name}
    outside = {"cwd": tmp_path, "env": variables}
    python = tmp_path / "venv/bin/python"
    run(sys.executable, "-m", "venv", "--without-pip", "venv", **outside)
    run(sys.executable, "-m", "pip", "--python", python, "install", package, **outside)

    lines = run(python, shutil.copy(EXAMPLE, tmp_path), **outside).splitlines()
    *answer, arguments, person, choice, dimensions = lines
    assert "Paris" in "".join(answer)
    assert arguments == "{'room': 'kitchen', 'on': True}"
    assert person == "name='Ada' age=36"
    assert re.fullmatch(r"Yellow 0\.[89]\d*", choice)
    assert dimensions == "384"

    [installed] = tmp_path.glob("venv/lib/*/site-packages/thimble")
    assert (installed / "py.typed").exists() and (installed / "_native.pyi").exists()
    maps = run(python, "-c", "import thimble; print(open('/proc/self/maps').read())", **outside)
    assert f"{installed}/libthimble_hosted.so" in maps and str(BIN.parent) not in maps


def test_the_manuals_examples_run_one_after_another(real, real_encoders, capsys):
    names = {"__name__": "manual"}
    for block in python_blocks("docs/python.md"):
        exec(block.replace("HuggingFaceTB/SmolLM2-360M-Instruct", str(real)), names)
    assert "Call(name='set_light'" in capsys.readouterr().out
    assert (names["person"].name, names["person"].age) == ("Ada", 36)
    assert isinstance(names["choice"], thimble.Choice) and names["choice"].text == "French"
    assert names["similarity"] > 0.5
