"""Compiles what cannot be run here: the Metal host code for macOS, and the kernels as strict C++.

Zig's clang has the macOS headers. Neither check is Apple's Metal compiler.
"""

import re
import struct
import sys
from pathlib import Path

import pytest
from command import BIN, ROOT
from devices import run

METAL = ROOT / "backends" / "metal"
GENERATED = BIN.parent / "generated"
CLANG = (sys.executable, "-m", "ziglang", "clang")
MACH_O_64, ARM64, OBJECT_FILE = 0xFEEDFACF, 0x0100000C, 1

pytestmark = pytest.mark.xdist_group("metal")


def test_the_host_code_compiles_to_mach_o(tmp_path: Path) -> None:
    # As one unit, so that the standard headers are read once.
    unit = tmp_path / "host.cpp"
    unit.write_text("".join(f'#include "{path}"\n' for path in sorted(METAL.glob("*.cpp"))))
    made = tmp_path / "host.o"
    run(
        *(sys.executable, "-m", "ziglang", "c++", "-target", "aarch64-macos", "-std=c++20"),
        *("-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Werror"),
        *("-Wno-missing-field-initializers", "-I", ROOT, "-isystem", GENERATED),
        *("-c", unit, "-o", made),
        env={"ZIG_GLOBAL_CACHE_DIR": tmp_path, "ZIG_LOCAL_CACHE_DIR": tmp_path},
    )
    content = made.read_bytes()
    magic, processor, _, kind = struct.unpack_from("<4I", content)
    assert (magic, processor, kind) == (MACH_O_64, ARM64, OBJECT_FILE)
    assert b"objc_msgSend" in content
    assert b"kernel void attend_parts(" in content


def test_the_host_code_allocates_only_the_backend_itself() -> None:
    objects = BIN.parent / "CMakeFiles" / "thimble_posix_objects.dir"
    symbols = run("nm", "--undefined-only", "--demangle", objects / "Unity/unity_metal_cxx.cxx.o")
    allocators = re.findall(r"operator new.*|\w*alloc\w*|mmap\w*", symbols)
    assert allocators == ["operator new(unsigned long, std::nothrow_t const&)"]


def embedded_kernels() -> str:
    return (GENERATED / "metal_source.hpp").read_text().split('R"metal(')[1].split(')metal"')[0]


def compile_strictly(text: str, status: int = 0) -> str:
    text = re.sub(r"\[\[function_constant\(\d\)\]\]", "= specialised()", text)
    text = re.sub(r"\[\[[\w()]+\]\]", "", text)
    complaints: str = run(
        *(*CLANG, "-target", "aarch64-none-elf", "-x", "c++", "-std=c++14", "-fsyntax-only"),
        *("-D__METAL_VERSION__=230", "-nostdinc", "-isystem", ROOT / "tests" / "metal" / "strict"),
        *("-flax-vector-conversions=none", "-pedantic-errors", "-Wall", "-Wextra", "-Wconversion"),
        *("-Wno-unused-const-variable", "-Werror", "-"),
        stdin=text.encode(),
        status=status,
    )
    return complaints


def unqualified_pointers(text: str) -> list[str]:
    """Metal wants an address space on every pointer and reference, even to a thread's own."""
    code = re.sub(r"//.*", "", text)
    found = re.findall(r"(?:\w+ )*\w+[*&][ )]", code)
    return [each for each in found if not re.search(r"\b(device|constant|thread(group)?) ", each)]


def test_the_kernels_keep_to_metals_rules() -> None:
    assert compile_strictly(embedded_kernels()) == ""
    assert unqualified_pointers(embedded_kernels()) == []
    assert unqualified_pointers("void f(thread Slice& a, const Slice& b)") == ["const Slice& "]


@pytest.mark.parametrize(
    ("code", "complaint"),
    [
        ("float f(device float* x) { threadgroup float* y = x; return *y; }", "cannot initialize"),
        ("void f(constant float* x) { *x = 0.0f; }", "read-only"),
        ("double f();", "poisoned"),
        ("float4 f(uchar4 x) { return x; }", "cannot initialize"),
        ("uint f(uint x) { return min(x, 1); }", "no matching function"),
        ("void f() { float x[kHeadSize]; x[0] = 0.0f; }", "variable length"),
        ("void f() { if constexpr (true) return; }", "C++17"),
    ],
)
def test_the_strict_compilation_refuses_what_metal_would(code: str, complaint: str) -> None:
    assert complaint in compile_strictly(embedded_kernels() + code, status=1)
