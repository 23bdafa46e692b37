"""No command loses a file: not an input, not one of another kind, and not a pinned text."""

import os
import shutil
import stat

import pytest
import xxhash
from command import FIXTURES, Chat, failure, flip_bit, result, thimble
from models import copy_fixture, pack

pytestmark = pytest.mark.usefixtures("private_caches")

SHORT = ("-n", 4, "--temp", 0, "--ignore-end")
DOCUMENT = (FIXTURES / "prose.txt").read_text()[:200]
VERSION_OFFSET, ARITHMETIC_OFFSET = 8, 100
RELEASE = FIXTURES / "releases" / "0.1.0"


@pytest.fixture
def writers(model, folder):
    """Each command that writes a file, up to that file's name."""
    return {
        "pack": ("pack", folder, "-o"),
        "logits": ("run", model, "-p", "a", *SHORT, "--logits"),
        "plan": ("plan", model, "--header"),
        "grammar": ("grammar", "--choice", "a", "-o"),
        "prefix": ("prefix", "build", model, "-p", "a", "-o"),
    }


def test_an_output_replaces_only_its_own_kind(writers, tmp_path):
    files = {"notes": b"Dear diary", "one letter": b"t", "zeros": bytes(64) + b"a disk image"}
    files["near miss"] = b"THIMBLED along, " * 9
    for name, command in writers.items():
        path = tmp_path / name
        path.touch()
        for _ in range(2):
            thimble(*command, path)
        files[name] = path.read_bytes()
    target = tmp_path / "target"
    for name, command in writers.items():
        for content in (content for kind, content in files.items() if kind != name):
            target.write_bytes(content)
            assert "exists and is not a" in failure(*command, target)
            assert target.read_bytes() == content
    assert not list(tmp_path.glob("*.partial"))


@pytest.mark.parametrize("alias", [None, os.link, os.symlink])
def test_no_output_replaces_an_input_by_any_name(model, tmp_path, alias):
    def check(source, *command):
        path = tmp_path / f"input{source.suffix}"
        shutil.copy(source, path)
        output = path.with_stem("alias") if alias else path
        if alias:
            alias(path, output)
        assert str(output) in failure(*(path if part is ... else part for part in command), output)
        assert path.read_bytes() == output.read_bytes() == source.read_bytes()

    check(FIXTURES / "qwen3" / "model.gguf", "pack", ..., "-o")
    check(FIXTURES / "prose.txt", "run", model, "-f", ..., "--logits")
    check(model, "plan", ..., "--header")
    schema = tmp_path / "schema.json"
    schema.write_text("{}")
    check(schema, "grammar", "--json-schema", ..., "-o")


def test_two_outputs_may_not_share_a_name(model, tmp_path):
    both = ("--logits", "out", "--prefix-cache", "./out")
    assert "same file" in failure("run", model, "-p", "a", *both, status=2, cwd=tmp_path)


def test_somebody_elses_partial_file_is_left_alone(writers, tmp_path):
    for name, command in writers.items():
        theirs = tmp_path / f"{name}.partial"
        theirs.write_text("Half a download")
        thimble(*command, tmp_path / name)
        assert theirs.read_text() == "Half a download" and (tmp_path / name).exists()


def test_a_link_to_a_file_that_is_not_there_yet_is_followed(model, tmp_path):
    (tmp_path / "link").symlink_to("plan.h")
    thimble("plan", model, "--header", tmp_path / "link")
    assert (tmp_path / "link").is_symlink() and "ARENA" in (tmp_path / "plan.h").read_text()


@pytest.mark.parametrize("fill", [b"\0", b"\xff"])
def test_a_prefix_cache_leaves_a_file_with_a_blank_start_alone(model, tmp_path, fill):
    path = tmp_path / "disk.img"
    path.write_bytes(fill * 64 + b"precious")
    assert "left as it is" in thimble("run", model, "-p", "a", *SHORT, "--prefix-cache", path)[1]
    assert path.read_bytes() == fill * 64 + b"precious"


def raise_field(path, offset):
    """Adds one to a field of the header or the metadata, under a right checksum."""
    data = bytearray(path.read_bytes())
    data[offset] += 1
    data[24:32] = bytes(8)
    metadata = data[64 : 64 + int.from_bytes(data[12:16], "little")]
    checksum = xxhash.xxh3_64_intdigest(metadata, xxhash.xxh3_64_intdigest(data[:64]))
    data[24:32] = checksum.to_bytes(8, "little")
    path.write_bytes(data)
    return data


@pytest.mark.parametrize("writer", ["pack", "prefix"])
def test_a_file_from_a_newer_version_is_left_alone(writers, tmp_path, writer):
    thimble(*writers[writer], tmp_path / "file")
    newer = raise_field(tmp_path / "file", VERSION_OFFSET)
    assert "newer version" in failure(*writers[writer], tmp_path / "file")
    assert (tmp_path / "file").read_bytes() == newer


def pinned_tokens(path):
    return result("prefix", "inspect", path)["pinned_tokens"]


@pytest.fixture(params=["llama", "gemma3", "qwen3_5"])
def built(request, tmp_path):
    """A model and a pinned prefix file as 0.1.0 stored them, and the text that is pinned."""
    model = RELEASE / f"{request.param}.thimble"
    path = shutil.copy(model.with_suffix(".prefix"), tmp_path / "prefix")
    return model, path, (RELEASE / "system.txt").read_text()


def check_kept(built, count, *flags):
    model, path, text = built
    assert pinned_tokens(path) == count > 32
    assert result("prefix", "verify", model, path, *flags)["damaged_blocks"] == []
    ask = ("run", model, "--system", text, "-p", "Why?", *SHORT, *flags)
    hit = result(*ask, "--prefix-cache", path, "--prefix-read-only")
    assert hit["reused_tokens"] >= count - 8
    assert hit["logits_hash"] == result(*ask)["logits_hash"]


def test_a_pinned_text_is_rebuilt_at_other_widths(built):
    model, path, _ = built
    count = pinned_tokens(path)
    for setting in ("tq8", "tq3"):
        ask = ("run", model, "--raw", "-p", "Unrelated words", *SHORT, "--kv-quant", setting)
        assert result(*ask, "--prefix-cache", path)["reused_tokens"] == 0
        check_kept(built, count, "--kv-quant", setting)
        again = result(*ask, "--prefix-cache", path)
        assert again["reused_tokens"] + again["missed_tokens"] == again["prompt_tokens"] - 1


def test_a_pinned_text_is_rebuilt_from_another_arithmetic(built):
    model, path, _ = built
    count = pinned_tokens(path)
    raise_field(path, ARITHMETIC_OFFSET)
    reply = result("run", model, "--raw", "-p", "Unrelated", *SHORT, "--prefix-cache", path)
    assert list(reply["rejected_reasons"]) == ["other_arithmetic"]
    check_kept(built, count)


@pytest.mark.parametrize("damage", ["record", "tile", "end", "cut"])
def test_a_pinned_text_outlasts_damage_and_an_unrelated_run(built, damage):
    model, path, _ = built
    count, size = pinned_tokens(path), path.stat().st_size
    if damage == "cut":
        os.truncate(path, size // 2)
    else:
        first_record = 64 + int.from_bytes(path.read_bytes()[12:16], "little")
        flip_bit(path, {"record": first_record + 40, "tile": 2000, "end": size - 1}[damage])
    thimble("run", model, "--raw", "-p", "Unrelated", *SHORT, "--prefix-cache", path)
    check_kept(built, count)


def test_a_pinned_text_follows_a_model_that_is_packed_again(model, folder, tmp_path):
    path = tmp_path / "prefix"
    count = result("prefix", "build", model, "--system", DOCUMENT, "-o", path)["tokens"]
    smaller = pack(folder, "--weights", "q4")
    thimble("run", smaller, "-p", "a", *SHORT, "--prefix-cache", path)
    check_kept((smaller, path, DOCUMENT), count)


def test_a_pinned_text_that_cannot_be_rebuilt_is_left_alone(model, tmp_path):
    path = tmp_path / "prefix"
    thimble("prefix", "build", model, "--system", DOCUMENT, "-o", path)
    before = path.read_bytes()
    foreign = pack(copy_fixture(tmp_path / "gemma", "gemma3"))
    for command in ((model, "--kv-quant", "tq8", "-c", 64), (foreign,)):
        warning = thimble("run", *command, "-p", "a", *SHORT, "--prefix-cache", path)[1]
        assert "is left as it is" in warning and path.read_bytes() == before


def test_a_file_that_is_built_during_a_chat_keeps_its_pins(model, tmp_path):
    path = tmp_path / "prefix"
    with Chat(model, *SHORT, "--prefix-cache", path) as chat:
        chat.say("Hello")
        count = result("prefix", "build", model, "--system", DOCUMENT, "-o", path)["tokens"]
    check_kept((model, path, DOCUMENT), count)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("pinned", [False, True])
def test_a_conversation_is_private_and_reset_takes_it_out_of_the_file(model, tmp_path, pinned):
    path, count = tmp_path / "prefix", 0
    if pinned:
        count = result("prefix", "build", model, "--system", "Sea", "-o", path, umask=0o22)[
            "tokens"
        ]
        assert mode(path) == 0o644
    flags = (*SHORT, "--system", "Sea", "--prefix-cache", path)
    thimble("chat", model, *flags, stdin=b"My PIN is 4471\n", umask=0o22)
    assert result("prefix", "inspect", path)["tokens"] > count
    assert mode(path) == 0o600

    with Chat(model, *flags) as chat:
        chat.send("/reset")
        chat.say("Hello")
        # It is gone at once, and not only if the chat ends well.
        summary = result("prefix", "inspect", path)
        assert summary["tokens"] == summary["pinned_tokens"] == count
        chat.send("/reset")
    assert result("prefix", "inspect", path)["tokens"] == count
