"""What earlier releases wrote and compiled still works. Their fixtures are never edited."""

import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from command import BIN, FIXTURES, ROOT, result

RELEASES = sorted(path.parent for path in (FIXTURES / "releases").glob("*/program.c"))
MODELS = [model for release in RELEASES for model in sorted(release.glob("*.thimble"))]
INDEXES = [index for release in RELEASES for index in sorted(release.glob("search/*.index"))]
# As make_release.sh has it.
QUESTION = "When do you open?"
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
each_model = pytest.mark.parametrize("model", MODELS, ids=lambda m: f"{m.parent.name}/{m.stem}")
either_headers = pytest.mark.parametrize("headers", ["frozen", "current"])


def output(*command: object) -> str:
    return subprocess.check_output([str(part) for part in command], text=True)


def test_the_releases_are_kept() -> None:
    assert Counter(model.parent.name for model in MODELS) == {"0.1.0": 3, "0.2.0": 3}
    assert len(INDEXES) == 2


@each_model
@either_headers
def test_an_old_program_reuses_its_old_files(model: Path, headers: str) -> None:
    system = (model.parent / "system.txt").read_text()
    program = BIN / f"release_{model.parent.name}_program_{headers}"
    saved_reply = list(model.parent.glob(f"{model.stem}.reply"))
    printed = output(program, model, model.with_suffix(".prefix"), system, *saved_reply)
    assert printed == model.with_suffix(".txt").read_text()

    runs = re.findall(r"^(.*): ([\d ]+); \w+; (\d+) of \d+ reused, 0 refused; (.*)$", printed, re.M)
    reused = {label: int(count) for label, _, count, _ in runs}
    stored = result("prefix", "inspect", model.with_suffix(".prefix"))["tokens"]
    assert [count for label, count in reused.items() if label.startswith("from ")] == [stored] * 2
    assert reused["cold"] == reused["constrained"] == 0
    assert stored > 32
    assert len({(tokens, logits) for _, tokens, _, logits in runs[:3]}) == 1
    if saved_reply:
        (_, whole, _, logits), (label, rest, _, resumed_logits) = runs[2:4]
        assert (label, rest.split(), resumed_logits) == ("resumed", whole.split()[3:], logits)


@pytest.mark.parametrize("index", INDEXES, ids=lambda path: f"{path.parts[-3]}/{path.stem}")
@either_headers
def test_an_old_program_searches_its_old_index(index: Path, headers: str) -> None:
    program = BIN / f"release_{index.parts[-3]}_search_{headers}"
    assert output(program, "find", index, QUESTION) == index.with_suffix(".txt").read_text()
    assert len(result("search", index, "-p", QUESTION, "--strictness", -100)["sources"]) == 3


@either_headers
def test_an_old_program_embeds_with_its_old_encoder(headers: str) -> None:
    encoder = FIXTURES / "releases/0.2.0/search/embedder.thimble"
    printed = output(BIN / f"release_0.2.0_search_{headers}", "embed", encoder, QUESTION)
    assert printed == encoder.with_suffix(".txt").read_text()
    now = result("embed", FIXTURES / "xlmr_embedder", "-p", QUESTION)["embedding"]
    assert list(map(float, printed.split())) == pytest.approx(now, abs=0.01)


@each_model
def test_the_command_verifies_old_files_whole(model: Path) -> None:
    verified = result("prefix", "verify", model, model.with_suffix(".prefix"))
    assert verified["blocks"] >= 2 and verified["damaged_blocks"] == []


@each_release
def test_the_schemas_have_only_grown(release: Path) -> None:
    current = {path.name: path for path in ROOT.glob("runtime/*/*.fbs")}
    folders = [word for path in current.values() for word in ("-I", path.parent)]
    schemas = list(release.glob("include/*.fbs"))
    assert len(schemas) >= 2
    for old in schemas:
        assert output("flatc", *folders, "--conform", old, current[old.name]) == ""


def interface_probe(release: Path) -> str:
    """C that declares the release's functions again, and prints its constants and layouts."""
    headers = sorted(release.glob("include/*.h"))
    text = "".join(header.read_text() for header in headers)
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
    includes = ["#include <stdio.h>", *(f"#include <{header.name}>" for header in headers)]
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
