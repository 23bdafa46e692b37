"""What earlier releases wrote and compiled still works. Their fixtures are never edited."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from command import BIN, FIXTURES, ROOT, result

RELEASES = sorted(path.parent for path in (FIXTURES / "releases").glob("*/program.c"))
MODELS = [model for release in RELEASES for model in sorted(release.glob("*.thimble"))]
HEADERS = ("thimble.h", "thimble_posix.h")
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
each_model = pytest.mark.parametrize("model", MODELS, ids=lambda m: f"{m.parent.name}/{m.stem}")


def output(*command: object) -> str:
    return subprocess.check_output([str(part) for part in command], text=True)


def test_the_first_release_is_kept() -> None:
    assert sum(model.parent.name == "0.1.0" for model in MODELS) == 3


@each_model
@pytest.mark.parametrize("headers", ["frozen", "current"])
def test_an_old_program_reuses_its_old_files(model: Path, headers: str) -> None:
    system = (model.parent / "system.txt").read_text()
    program = BIN / f"release_{model.parent.name}_{headers}"
    printed = output(program, model, model.with_suffix(".prefix"), system)
    assert printed == model.with_suffix(".txt").read_text()

    runs = re.findall(r"^(.*): ([\d ]+); \w+; (\d+) of \d+ reused, 0 refused; (.*)$", printed, re.M)
    reused = {label: int(count) for label, _, count, _ in runs}
    stored = result("prefix", "inspect", model.with_suffix(".prefix"))["tokens"]
    assert reused == {"from the file": stored, "from flash": stored, "cold": 0, "constrained": 0}
    assert stored > 32
    assert len({(tokens, logits) for _, tokens, _, logits in runs[:3]}) == 1


@each_model
def test_the_command_verifies_old_files_whole(model: Path) -> None:
    verified = result("prefix", "verify", model, model.with_suffix(".prefix"))
    assert verified["blocks"] >= 2 and verified["damaged_blocks"] == []


@each_release
@pytest.mark.parametrize("schema", ["model/model.fbs", "prefix/prefix.fbs"])
def test_the_schemas_have_only_grown(release: Path, schema: str) -> None:
    old = release / "include" / Path(schema).name
    assert output("flatc", "--conform", old, ROOT / "runtime" / schema) == ""


def interface_probe(release: Path) -> str:
    """C that declares the release's functions again, and prints its constants and layouts."""
    text = "".join((release / "include" / name).read_text() for name in HEADERS)
    text = re.sub(r"/\*.*?\*/", "", text, flags=re.S)
    facts = re.findall(r"\b(THIMBLE_\w+) = ", text) + re.findall(r"#define (\w+) \d", text)
    for body, name in re.findall(r"typedef struct \w+ \{(.*?)\} (\w+);", text, re.S):
        body = re.sub(r"\(\*(\w+)\)\(.*?\)", r"\1", body)
        for field in re.findall(r"(\w+)(?:\[\w+\])?[,;]", body):
            facts += [f"offsetof({name}, {field})", f"sizeof((({name}*)0)->{field})"]
        if "struct_size" not in body:
            facts.append(f"sizeof({name})")
    declarations = re.findall(r"^(?:THIMBLE_API|typedef (?!struct))[^;]*;", text, re.M)
    assert len(facts) > 250 and len(declarations) > 45
    prints = [f'printf("{fact} %lld\\n", (long long){fact});' for fact in facts]
    includes = ["#include <stdio.h>", "#include <thimble_posix.h>"]
    return "\n".join([*includes, *declarations, "int main(void) {", *prints, "}"])


def interface(release: Path, headers: Path, folder: Path) -> str:
    (folder / "probe.c").write_text(interface_probe(release))
    output("cc", "-std=c11", f"-I{headers}", folder / "probe.c", "-o", folder / "probe")
    return output(folder / "probe")


@each_release
def test_the_c_interface_has_only_grown(release: Path, tmp_path: Path) -> None:
    old = interface(release, release / "include", tmp_path)
    assert interface(release, ROOT / "runtime", tmp_path) == old


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("float top_p, min_p;", "float min_p, top_p;"),
        ("THIMBLE_BUSY = 12", "THIMBLE_BUSY = 20"),
        ("opaque[256]", "opaque[512]"),
        ("thimble_pool_unpin(thimble_pool* pool)", "thimble_pool_unpin(thimble_pool* pool, int)"),
    ],
)
def test_a_break_in_the_interface_is_noticed(tmp_path: Path, before: str, after: str) -> None:
    release = RELEASES[0]
    headers = shutil.copytree(release / "include", tmp_path / "include")
    (headers / "thimble.h").write_text((headers / "thimble.h").read_text().replace(before, after))
    old = interface(release, release / "include", tmp_path)
    try:
        assert interface(release, headers, tmp_path) != old
    except subprocess.CalledProcessError:
        assert "unpin" in before
