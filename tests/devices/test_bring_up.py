"""Each board's port, through the image that has no model."""

import pytest
from images import M7, PRESETS, boot, build_folder, on_boards

pytestmark = pytest.mark.parametrize("board", on_boards(*PRESETS))
# The board's clock then counts instructions, so the host's load cannot matter.
COUNTED_TIME = ("-icount", "shift=10,sleep=off")


def bring_up(board, typed, **options):
    return boot(board, build_folder(board) / "bin/bring_up.elf", typed, **options)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("overflow", "stack overflow"),
        ("undefined", "undefined instruction"),
        ("write code", "access not allowed"),
        ("write files", "access not allowed"),
    ],
)
def test_a_fault_is_named_and_halts(board, command, cause):
    assert f"\nfault: {cause} (code 0x" in bring_up(board, command, status=3)


def test_static_data_is_set_up_and_the_clock_runs(board):
    out = bring_up(board, "memory\nclock\n")
    assert "data 12345, zeroed 0" in out and "a second has passed" in out


def test_only_the_m7_traps_an_unaligned_access(board):
    """So every other test of the M7 shows that the code makes none."""
    if board == M7:
        assert "\nfault: unaligned access (" in bring_up(board, "unaligned", status=3)
    else:
        assert "read 0x12345678\n" in bring_up(board, "unaligned")


def test_the_watchdog_bites_only_when_it_is_not_fed(board):
    out = bring_up(board, "feed\nstarve\n", qemu=COUNTED_TIME, status=3)
    fed, _, starved = out.partition("the watchdog was fed for three seconds\n")
    assert "fault" not in fed
    assert "\nfault: the watchdog was not fed (" in starved and "did not bite" not in starved
