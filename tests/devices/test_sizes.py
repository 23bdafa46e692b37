"""What an image takes, and whether it fits a real part."""

import re

import pytest
from command import REAL_MODEL, skip_if_offline
from devices import run
from images import M7, M55, RV32, Image, build_folder, figure, run_script, using

TAKES = r"assistant.elf takes (\d+) bytes of flash \(\d+ of code, \d+ of files\) and (\d+) of RAM"


def segments(image):
    """The bytes in the file and in memory of each segment, as readelf has them."""
    rows = re.findall(r"LOAD +\w+ \w+ \w+ (\w+) (\w+)", run("readelf", "-lW", image))
    return [(int(stored, 16), int(occupied, 16)) for stored, occupied in rows]


@using(RV32)
def test_an_image_fits_exactly_what_it_is_said_to_take(packed, tmp_path):
    def build(flash, ram, status):
        limits = ("--flash", flash, "--ram", ram)
        return run_script(RV32, packed(), *limits, "-o", tmp_path / "image.elf", status=status)

    message = build("0.25M", "64KiB", status=1)
    flash, ram = map(int, re.search(TAKES, message).groups())
    assert f"does not fit in 262144 bytes of flash: it is {flash - 262144} over" in message
    assert f"does not fit in 65536 bytes of RAM: it is {ram - 65536} over" in message
    assert not (tmp_path / "image.elf").exists()
    assert not (build_folder(RV32) / "bin/assistant.elf").exists()

    build(flash, ram, status=0)
    assert sum(stored for stored, _ in segments(tmp_path / "image.elf")) == flash
    assert figure(run_script(RV32, packed()), "memory: N bytes of RAM") == ram
    # Only the limit has changed, and that is enough for it to be checked again.
    assert "bytes of RAM: it is 1 over" in build(flash, ram - 1, status=1)


@using(M7)
def test_a_wrong_size_and_a_model_too_large_for_the_board_are_explained(packed, real):
    assert "must be a size such as" in run_script(M7, packed(), "--ram", "lots", status=1)
    assert "larger than the board's FILES region" in run_script(M7, real, status=1)


@pytest.mark.long
@using(M55)
def test_the_real_model_answers_in_64_mib_of_flash_and_4_mib_of_ram(tmp_path):
    model = tmp_path / "small.thimble"
    skip_if_offline("pack", REAL_MODEL, "--weights", "3.79", "-o", model)
    limits = ("--flash", "64M", "--ram", "4M")
    image = Image(M55, model, tmp_path / "small.elf", tokens=12, options=limits)
    capitals = {"France": "Paris", "Japan": "Tokyo"}
    questions = [f"What is the capital of {country}?" for country in capitals]
    out = image.boot("\n".join(questions))
    print(out)
    for reply, capital in zip(image.check(out, *questions), capitals.values(), strict=True):
        assert capital in reply["text"]
