"""The kernels for microcontrollers on emulated boards: their bits, and their instructions.

qemu counts instructions exactly, so a cap on them is no test of time.
"""

import re

import pytest
from command import REAL_MODEL, ROOT, skip_if_offline
from count_instructions import PROMPT, TARGETS, Build, count_kernels, count_token
from devices import run
from images import M7, M55, PRESETS, RV32, build_folder, on_boards, using

BOARDS = on_boards(M55, M7, RV32)
BACKENDS = {M55: "helium", M7: "dsp", RV32: "portable"}
# For each use of a weight or a cached value, on the M55, the M7 and RISC-V. They are about a tenth
# above today's counts.
CAPS = {
    ("weight", "q8", 1): (0.43, 2.4, 4.3),
    ("weight", "row6", 1): (0.62, 3.5, 6.7),
    ("weight", "row5", 1): (0.62, 3.8, 6.7),
    ("weight", "row4", 1): (0.42, 2.3, 4.2),
    ("weight", "row3", 1): (0.58, 3.3, 5.1),
    ("weight", "q8", 32): (0.32, 2.1, 3.9),
    ("weight", "row6", 32): (0.33, 2.3, 4.2),
    ("value", "bands", 3): (1.5, 4.7, 7.5),
    ("value", "tq4", 3): (1.4, 4.5, 7.3),
}
TOKEN_CAPS = {M55: 900_000, M7: 3_000_000, RV32: 4_000_000}
# For each target: its backend, and the cap on a token of the real model at q8.
REAL_TOKEN_CAPS = {
    "helium": ("helium", 150e6),
    "dsp": ("dsp", 450e6),
    "portable": ("portable", 600e6),
    "riscv32": ("portable", 600e6),
}


def build_for(board):
    """The board's usual folder, without whatever image another test left it set up for."""
    cleared = ("-UTHIMBLE_IMAGE_*", f"-DTHIMBLE_BOARD={board}")
    run("cmake", "--preset", PRESETS[board], *cleared, cwd=ROOT)
    return Build(build_folder(board), board)


@pytest.mark.parametrize("board", BOARDS)
def test_every_format_gives_the_scalar_backends_bits(board):
    build = build_for(board)
    printed = build.boot(build.program("compare_kernels"))
    assert re.fullmatch(rf"{BACKENDS[board]}: \d{{4}} cases, 0 differ\n", printed)


@pytest.mark.parametrize("board", BOARDS)
def test_the_kernels_keep_to_their_instructions(board):
    counts = count_kernels(build_for(board))
    for case, caps in CAPS.items():
        cap = caps[list(BACKENDS).index(board)]
        assert cap / 2 < counts[case] <= cap, case


@pytest.mark.parametrize("board", BOARDS)
def test_a_token_has_the_hosts_bits_and_keeps_to_its_instructions(board, packed):
    token = count_token(build_for(board), packed(weights="q5"), PROMPT[:330])
    assert token.backend == BACKENDS[board] and token.depth > 150
    assert TOKEN_CAPS[board] / 2 < token.instructions <= TOKEN_CAPS[board]


@using(M55)
def test_an_image_links_one_set_of_products():
    symbols = run("nm", "--demangle", build_for(M55).program("count_token"))
    assert "micro::multiply(" in symbols and "micro::attend(" in symbols
    assert "scalar::multiply(" not in symbols and "scalar::attend(" not in symbols


@pytest.mark.long
@pytest.mark.xdist_group("counts")
def test_a_token_of_the_real_model_at_q8_keeps_to_its_instructions(tmp_path):
    model = tmp_path / "q8.thimble"
    skip_if_offline("pack", REAL_MODEL, "--weights", "q8", "-o", model)
    for name, (backend, cap) in REAL_TOKEN_CAPS.items():
        token = count_token(TARGETS[name].configure(name), model)
        assert token.backend == backend and token.instructions <= cap
