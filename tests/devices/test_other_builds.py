"""The sources, compiled with options that are not the project's own."""

import re

import pytest
from command import BIN, ROOT, result
from devices import run

INCLUDES = ("-std=gnu++20", f"-I{ROOT}", f"-I{BIN.parent / 'generated'}")
# These hold all of the scalar backend's float code, and most of the rest of the core's.
FLOAT_SOURCES = [
    *sorted(ROOT.glob("backends/scalar/*.cpp")),
    ROOT / "backends/micro/words.cpp",
    *(ROOT / "backends" / name for name in ("head_codec.cpp", "known_answer.cpp")),
    *(
        ROOT / "runtime/forward" / f"{name}.cpp"
        for name in ("attention", "attention_layer", "recurrent", "residual")
    ),
    ROOT / "runtime/session/sampler.cpp",
    ROOT / "runtime/encoder/encoder_pass.cpp",
    *(ROOT / "runtime/search" / name for name in ("searcher.cpp", "words.cpp")),
]
needs_fma = pytest.mark.skipif(" fma " not in run("cat", "/proc/cpuinfo"), reason="no FMA here")


def test_gccs_defaults_for_cortex_m7_fuse_no_multiplication(tmp_path):
    compiler = ("arm-none-eabi-g++", "-Os", "-mcpu=cortex-m7", "-mfloat-abi=hard")
    headers = ("-idirafter", "/usr/lib/picolibc/arm-none-eabi/include")
    generated = f"-I{ROOT / 'build-cortex-m55/generated'}"

    def fused_in(*sources):
        run(*compiler, *headers, *INCLUDES, generated, "-S", *sources, cwd=tmp_path)
        texts = [(tmp_path / f"{source.stem}.s").read_text() for source in sources]
        return re.findall(r"\bvfn?m[as]\b", "".join(texts))

    (tmp_path / "plain.cpp").write_text("float f(float a, float b) { return a * b + a; }")
    assert fused_in(tmp_path / "plain.cpp")
    for source in FLOAT_SOURCES:
        assert fused_in(source) == [], source


def answer_with(tmp_path, packed, compiler, *options, status=0):
    """The example's answer on the scalar backend, whose main file has been compiled this way."""
    example = (ROOT / "tests/examples/answer.c").read_text()
    source = tmp_path / "answer.c"
    source.write_text(example.replace(".context = 512", '.context = 512, .backend = "scalar"'))
    run("cc", f"-I{ROOT / 'runtime'}", "-c", source, cwd=tmp_path)
    run(compiler, *INCLUDES, *options, "-c", ROOT / "backends/scalar/multiply.cpp", cwd=tmp_path)
    run("c++", "answer.o", "multiply.o", BIN.parent / "lib/libthimble.a", "-pthread", cwd=tmp_path)
    return run(tmp_path / "a.out", packed(), "Hello", status=status)


@needs_fma
@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_a_processor_with_fused_multiplication_gives_the_same_bits(tmp_path, packed, compiler):
    flags = ("--temp", 0, "--repeat-penalty", 1, "-n", 40)
    expected = result("run", packed(), "-p", "Hello", *flags)["text"]
    assert answer_with(tmp_path, packed, compiler, "-Os", "-mfma") == expected + "\n"


@needs_fma
def test_options_that_no_source_can_undo_make_it_refuse_to_start(tmp_path, packed):
    message = answer_with(
        tmp_path, packed, "clang++", "-O2", "-mfma", "-ffp-contract=fast", status=1
    )
    assert "does not compute Thimble's arithmetic" in message


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-O0"], "without optimisation"),
        (["-O2", "-funsafe-math-optimizations"], "any part of it"),
        (["-O2", "-ffinite-math-only"], "any part of it"),
        (["-O2", "-mfpmath=387"], "no extra precision"),
        (["-O2", "-fsingle-precision-constant"], "single-precision"),
    ],
)
def test_other_options_make_it_refuse_to_build(options, message):
    command = ("g++", *INCLUDES, *options, "-fsyntax-only", ROOT / "backends/backend.cpp")
    assert message in run(*command, status=1)
