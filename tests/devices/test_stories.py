"""A seeded model of stories260K's shape, which has no chat format, on the 32-bit boards."""

import llama2c
import pytest
from command import result
from images import M7, M55, RV32, boot, figure, on_boards, replies, run_script, using

OPENING = "Once upon a time"


@pytest.fixture(scope="session")
def stories(tmp_path_factory):
    """The arguments that name the model, for run.sh and for the command alike."""
    checkpoint, tokenizer = llama2c.write_seeded(tmp_path_factory.mktemp("stories"))
    return checkpoint, "--tokenizer", tokenizer


@pytest.fixture(autouse=True)
def own_cache(shared_folder, monkeypatch):
    monkeypatch.setenv("THIMBLE_CACHE", str(shared_folder / "cache"))


def check(reply, stories, opening, *flags):
    host = result("run", *stories, "--raw", "-p", opening, "--temp", 0, "-c", 512, *flags)
    assert (reply["hash"], reply["text"]) == (host["logits_hash"], host["text"])
    assert reply["stop_reason"] == host["stop_reason"]


@pytest.mark.parametrize("board", on_boards(M55, M7, RV32))
def test_it_writes_the_hosts_text_in_512_kib_of_ram(board, stories):
    typed = f"\n{OPENING}\n".encode()
    out = run_script(board, *stories, "--ram", "512K", "--flash", "1M", "-n", 40, stdin=typed)
    out = out.replace("\r\n", "\n")
    assert figure(out, "N of them the arena, for a context of 512 and a batch of 4") <= 256 << 10
    assert "prefix" not in out
    for reply, opening in zip(replies(out), ("", OPENING), strict=True):
        assert int(reply["count"]) == 40
        check(reply, stories, opening, "-n", 40)


@using(M7)
def test_short_steps_keep_the_watchdog_fed_and_long_ones_starve_it(stories, tmp_path):
    image = tmp_path / "image.elf"
    # An instruction takes 64 ns of the board's time, whatever the host is doing.
    counted = {"typed": OPENING * 12, "qemu": ("-icount", "shift=6,sleep=off")}
    options = ("--watchdog", 300, "--batch", 32, "-n", 40, "-o", image)
    run_script(M7, *stories, *options, "--step-work", 600_000)
    out = boot(M7, image, **counted)
    assert 0 < figure(out, "longest step: N ms") < 300 < figure(out, "tokens in N ms") / 10
    check(replies(out)[0], stories, OPENING * 12, "-n", 40)

    run_script(M7, *stories, *options, "--step-work", 0)
    assert "fault: the watchdog was not fed" in boot(M7, image, **counted, status=3)


@using(M7)
def test_a_model_with_no_chat_format_takes_no_system_prompt(stories, tmp_path):
    system = tmp_path / "system.txt"
    system.write_text("Be brief.")
    assert "takes no system prompt" in run_script(M7, *stories, "--system-file", system, status=1)
