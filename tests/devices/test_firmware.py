"""The bare-metal images, under qemu."""

import json
import random
import re
import socket

import pexpect
import pytest
from command import BIN, ROOT
from devices import FAMILIES, run
from images import (
    M7,
    M55,
    RV32,
    Image,
    boot,
    build_folder,
    figure,
    on_boards,
    replies,
    run_script,
    using,
)
from pexpect.popen_spawn import PopenSpawn

QUESTION = "Is the exit near?"
CAPITAL = "What is the capital of France?"


# What these tests check is mostly the same code on every board. test_stories.py runs the other two.
@pytest.fixture(scope="session", params=on_boards("virt", M55, long=(M7, RV32)))
def board(request):
    return request.param


@pytest.fixture(scope="session")
def image(board, packed, tmp_path_factory):
    return Image(board, packed(), tmp_path_factory.mktemp("image") / "tiny.elf")


def test_one_command_builds_boots_and_answers(image, packed):
    out = run_script(image.board, packed(), "-n", image.tokens, stdin=QUESTION.encode())
    image.check(out.replace("\r\n", "\n"), QUESTION)
    assert ("the neon backend's logits equal" in out) == (image.board == "virt")


def test_an_image_has_no_heap_and_no_file_call(image):
    symbols = {line.split()[-1] for line in run("nm", image.path).splitlines()}
    assert {"thimble_session_step", "arena"} <= symbols
    forbidden = r"_*(malloc|calloc|realloc|free|sbrk|f?open|f?read|mmap)(_r)?|_Zn[wa].*|__cxa_.*"
    assert [name for name in symbols if re.fullmatch(forbidden, name)] == []


def test_the_hosts_prefix_file_is_reused_by_every_question(image):
    out = image.boot(f"{QUESTION}\nAnd the café?\n{QUESTION}\n")
    reused = figure(out, "prefix: N tokens reused from the image, 1 computed")
    assert reused > 64 and "refused" not in out and "saved" not in out
    found = image.check(out, QUESTION, "And the café?", QUESTION)
    # The third reuses no more than the first, because each visitor is wiped.
    assert [int(reply["reused"]) for reply in found] == [reused + 1] * 3


def test_a_flipped_bit_in_the_prefix_is_reported_and_recomputed(image):
    size = len(image.prefix)
    for offset in (9, size - 1, *random.Random(1).sample(range(size // 4, size), 2)):
        out = boot(image.board, image.flipping(image.prefix, offset), QUESTION)
        assert re.search(r"prefix: .*refused", out), offset
        assert figure(out, "prefix: .*, N computed") > 1
        image.check(out, QUESTION)


def test_a_damaged_model_does_not_start(image):
    model = image.model.read_bytes()
    for offset in (0, 200, len(model) - 1, random.Random(2).randrange(len(model))):
        out = boot(image.board, image.flipping(model, offset), QUESTION, status=1)
        assert re.search(r"model: .*damaged.*\nrefusing to start\n$", out), offset


def test_a_model_that_rots_while_the_image_is_idle_stops_it(image, tmp_path):
    address = int(re.search(r"^(\w+) \w model_file$", run("nm", image.path), re.MULTILINE)[1], 16)
    port = tmp_path / "qtest"
    # This protocol writes to the board's memory behind the processor's back.
    qemu = ("-accel", "tcg", "-qtest", f"unix:{port},server=on,wait=off", "-qtest-log", "/dev/null")
    spawn = pexpect.spawn(str(ROOT / "firmware/boot.sh"), [image.board, str(image.path), *qemu])
    spawn.timeout = 300
    spawn.expect_exact("\n> ")
    assert spawn.expect([pexpect.TIMEOUT, "damaged"], timeout=1.5) == 0
    model = image.model.read_bytes()
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(port))
        connection.sendall(f"writeb {address + len(model) - 9} {model[-9] ^ 1}\n".encode())
        spawn.expect(r"model: .*damaged.*refusing to go on", timeout=60)
    assert spawn.wait() == 1


def test_an_image_replaces_no_file_of_another_kind(packed):
    before = packed().read_bytes()
    assert "not an ELF image" in run_script("virt", packed(), "-o", packed(), status=2)
    assert packed().read_bytes() == before


def test_other_logits_than_the_hosts_fail_the_self_test(board, packed, tmp_path):
    # Neither of these models has the tables for bands, so one fits in the other's place.
    image = Image(board, packed(conditioning="first-token"), tmp_path / "image.elf")
    other = packed(conditioning="centre").read_bytes()
    out = boot(board, image.replacing(image.model.read_bytes(), other), QUESTION, status=1)
    assert "checksums right" in out
    assert out.endswith("logits differ from the host's\nrefusing to start\n")


def test_bad_input_gets_an_error_and_the_next_question_its_answer(image):
    typed = b"x" * 3073 + b"\n" + b"z" * 600 + b"\r\n\xff\xfe\r\n\n" + QUESTION.encode()
    out = image.boot(typed)
    assert "error: the question has 3073 bytes, and the most is 3072" in out
    assert "error: the prompt has more tokens than the context" in out
    assert re.search("error: .*UTF-8", out)
    image.check(out, QUESTION)


def test_a_line_can_be_edited(image):
    image.check(image.boot("wrong\x03\x7fIs thé\x7fe\x1b exitt\b near?\r"), QUESTION)


@pytest.mark.parametrize("terminal", [False, True])
def test_it_answers_before_its_input_ends(image, terminal):
    command = [str(ROOT / "firmware/boot.sh"), image.board, str(image.path)]
    spawn = pexpect.spawn(command[0], command[1:]) if terminal else PopenSpawn(command)
    spawn.timeout = 300
    spawn.expect_exact("\n> ")
    # On a terminal, Ctrl-C must reach the image and not end the emulator.
    spawn.send(f"mistake\x03{QUESTION}\r")
    spawn.expect(r"logits \w+\]")
    transcript = (spawn.before + spawn.after).decode().replace("\r", "")
    image.check(transcript + "\n", QUESTION)
    spawn.send("\x04")
    spawn.expect_exact("bytes used")
    if not terminal:
        spawn.sendeof()
    assert spawn.wait() == 0


def test_after_a_cancel_the_next_answer_equals_a_cold_one(board, packed, tmp_path):
    image = Image(board, packed(), tmp_path / "image.elf")
    # Ctrl-C is looked for before each step, and this prompt takes several.
    out = image.boot(f"{QUESTION * 14}\n\x03{QUESTION}\n")
    assert replies(out)[0]["stop_reason"] == "cancelled"
    image.check(out, QUESTION)


def test_the_whole_context_is_usable_after_a_recomputation(board, packed, tmp_path):
    system = tmp_path / "system prompt.txt"
    system.write_bytes('\ufeffBe brief; say "${this}".\r\nNever\rguess, chérie.\r\n'.encode())
    flags = ("-c", 128, "--kv-quant", "k3v5")
    image = Image(board, packed(), tmp_path / "image.elf", 500, system, flags)
    assert ", 1 computed" in image.boot()
    out = boot(board, image.flipping(image.prefix, 9), f"{QUESTION}\n{QUESTION}\n")
    assert image.check(out, QUESTION, QUESTION)[1]["stop_reason"] == "context"


@pytest.mark.parametrize("family", [name for name in FAMILIES if name != "llama"])
@pytest.mark.parametrize("board", on_boards("virt", M55, M7, long=(RV32,)))
def test_every_family_answers_as_on_the_host(board, packed, family, tmp_path):
    system = tmp_path / "system.txt"
    system.write_text("You are the guide of a small museum. Be brief.")
    image = Image(board, packed(family), tmp_path / "image.elf", 6, system)
    out = image.boot(f"{QUESTION}\nWhy?\n")
    assert "saved" not in out and "refused" not in out
    assert all(int(reply["reused"]) > 0 for reply in image.check(out, QUESTION, "Why?"))
    out = boot(board, image.flipping(image.prefix, len(image.prefix) - 1), QUESTION)
    assert "refused" in out
    image.check(out, QUESTION)


@using("virt")
def test_it_boots_from_each_exception_level_and_with_sdot(packed, tmp_path):
    image = Image("virt", packed(), tmp_path / "image.elf")
    for qemu in ("-M secure=on -smp 2", "-M virtualization=on", "-cpu cortex-a76"):
        image.check(image.boot(QUESTION, qemu=qemu.split()), QUESTION)


@using("virt")
def test_a_recomputed_prefix_is_saved_to_flash_and_no_question_is(packed, tmp_path):
    image = Image("virt", packed(), tmp_path / "image.elf")
    damaged = image.flipping(image.prefix, len(image.prefix) - 1)
    flash = tmp_path / "flash.bin"
    flash.write_bytes(b"\xff" * (64 << 20))
    drive = ("-drive", f"if=pflash,unit=1,format=raw,file={flash}")
    assert "prefix: saved to flash" in boot("virt", damaged, QUESTION, drive)
    saved = flash.read_bytes()
    assert image.prefix in saved

    out = boot("virt", damaged, QUESTION, drive)
    assert "reused from flash, 1 computed" in out
    image.check(out, QUESTION)
    assert flash.read_bytes() == saved

    system = tmp_path / "system.txt"
    system.write_text("An update has changed the system prompt.")
    updated = Image("virt", packed(), tmp_path / "updated.elf", system=system)
    updated.check(updated.boot(QUESTION, qemu=drive), QUESTION)
    assert ", 1 computed" in updated.boot(qemu=drive)


@using(M55)
def test_a_wrong_request_for_an_image_is_explained(packed, tmp_path):
    assert "no board named toaster" in run_script("toaster", packed(), status=2)
    assert "-c needs a value" in run_script(M55, packed(), "-c", status=2)
    assert "must be a number" in run_script(M55, packed(), "-n", "many", status=1)
    assert "missing.thimble" in run_script(M55, tmp_path / "missing.thimble", status=1)
    assert "more tokens than the context" in run_script(M55, packed(), "-c", 16, status=1)
    assert "more RAM than the board has" in run_script(M55, packed(), "-c", 30000, status=1)


@using(M55)
def test_text_to_text_is_under_200_kb_of_code_and_16_kb_of_stack(packed, tmp_path):
    report = json.loads(
        run(ROOT / "tools/dev/footprint.py", build_folder(M55) / "lib/libthimble.a")
    )
    footprint, whole = report["text_to_text"], report["whole_core"]
    assert 50_000 < footprint["code_bytes"] < min(200_000, whole["code_bytes"])
    assert footprint["stack_bytes"] < 16_000, footprint["deepest_call"]
    # A run checks the analysis: only the image's own frames and an interrupt's may come on top.
    used = figure(Image(M55, packed(), tmp_path / "image.elf").boot(QUESTION), "stack: N of 16384")
    assert footprint["stack_bytes"] / 2 < used < whole["stack_bytes"] + 1024


def run_on_m55(source, files, image, *flags):
    """What a program of this folder prints, with these files 16 MiB apart in the FILES region."""
    firmware = ROOT / "firmware"
    board = firmware / "boards" / M55
    target = ("-mcpu=cortex-m55", "-mthumb", "-mfloat-abi=hard", "--specs=picolibc.specs")
    compiling = ("-Os", "-ffreestanding", f"-I{ROOT}", f"-I{ROOT / 'runtime'}", *flags)
    layout = ("-nostartfiles", f"-L{board}", f"-T{firmware / 'sections.ld'}", "-Wl,--gc-sections")
    sources = [ROOT / "tests/devices" / source, board / "board.c", *firmware.glob("cpu/*_m/*.[cS]")]
    sources += [firmware / name for name in ("start.c", "console.c", "watchdog.c")]
    library = build_folder(M55) / "lib/libthimble.a"
    run("arm-none-eabi-gcc", *target, *compiling, *layout, *sources, library, "-o", image)
    assert not re.search(r" _*(malloc|sbrk|(exp|log|tanh|sqrt)f?)$", run("nm", image), re.MULTILINE)

    qemu = []
    for number, path in enumerate(files):
        qemu += ["-device", f"loader,file={path},addr={0x60000000 + (number << 24)},force-raw=on"]
    # A stack of more than the board's 16 KB would be a fault.
    return boot(M55, image, qemu=qemu)


@using(M55)
def test_the_m55_embeds_and_searches_with_the_hosts_bits_and_no_heap(
    searchable, hosts_search_bits, tmp_path
):
    printed = run_on_m55("search_bits.c", searchable, tmp_path / "search.elf")
    assert printed.partition("stack: ")[0] == hosts_search_bits


@using(M55)
def test_the_m55_makes_a_call_and_a_choice_with_the_hosts_bits_and_no_heap(packed, tmp_path):
    tables = f"-I{BIN.parent / 'tests/devices'}"
    printed = run_on_m55("call_bits.c", [packed()], tmp_path / "call.elf", tables)
    assert printed == run(BIN / "call_bits", packed())
    assert re.search(r"^calls \w+\ncall: set_light in the (hall|cellar)$", printed, re.MULTILINE)
    assert 500_000 <= figure(printed, "choice: o(?:n|ff), N in a million") <= 1_000_000


@using(M55)
def test_the_real_model_with_384_tokens_fits_the_m55s_sram(real, tmp_path):
    image = Image(M55, real, tmp_path / "real.elf", flags=("-c", 384, "--kv-quant", "auto"))
    sections = re.findall(
        r"\] \S+ +\w+ +([0-9a-f]{8}) \w+ (\w+) \w+ +WA", run("readelf", "-SW", image.path)
    )
    writable = [(int(start, 16), int(size, 16)) for start, size in sections]
    assert sum(size for _, size in writable) > 3 << 20
    assert all(0x21000000 <= start <= 0x21400000 - size for start, size in writable)


@using("virt")
def test_the_real_model_answers_with_the_hosts_bits(real, tmp_path):
    image = Image("virt", real, tmp_path / "real.elf", tokens=7)
    out = image.boot(CAPITAL)
    assert ", 1 computed" in out
    assert "Paris" in image.check(out, CAPITAL)[0]["text"]


@pytest.mark.long
@pytest.mark.parametrize("board", on_boards("virt", M55, RV32))
def test_the_real_model_reuses_its_prefix_and_survives_damage_to_it(board, real, tmp_path):
    image = Image(board, real, tmp_path / "real.elf", tokens=10)
    out = image.boot(CAPITAL)
    print(out)
    assert ", 1 computed" in out
    assert "Paris" in image.check(out, CAPITAL)[0]["text"]
    # The file ends with the last checkpoint's state, and then 16 bytes of widths for each tile.
    for from_end, report in ((10_000, "damaged blocks refused: 1"), (1, "KV widths are damaged")):
        out = boot(board, image.flipping(image.prefix, len(image.prefix) - from_end), CAPITAL)
        print(out)
        assert report in out
        image.check(out, CAPITAL)
    model = real.read_bytes()
    assert "refusing to start" in boot(board, image.flipping(model, len(model) // 2), status=1)
