"""The source bundle, and the Zephyr module and the ESP-IDF component that are built from it."""

import json
import re
import shlex
import shutil
import sys

import pytest
from command import BIN, ROOT
from devices import FAMILIES, run

# One worker makes the bundle, once.
pytestmark = pytest.mark.xdist_group("bundle")

SCRIPT = ROOT / "tools/bundle.py"
PROGRAM = ROOT / "tests/devices/bundle_bits.c"
# All that docs/installing.md asks for. The warnings change no code.
OPTIONS = ("-std=c++20", "-Os", "-Wall", "-Wextra", "-Werror")
M7 = ("-mcpu=cortex-m7", "-mfloat-abi=hard")
# Debian's compiler comes with no C library, as a vendor's does.
M7_HEADERS = ("-idirafter", "/usr/lib/picolibc/arm-none-eabi/include")
C_LIBRARY = r"mem(chr|cmp|cpy|move|set)|bcmp|str(len|ncmp|cmp)|sqrtf"


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle") / "with a space"
    run(SCRIPT, folder, cwd=folder.parent)
    return folder


@pytest.fixture(scope="module")
def hosts_bits(packed, searchable, tmp_path_factory):
    """What the library prints, by the folder that holds each input."""
    files = [packed(family) for family in FAMILIES] + [packed(weights="q4"), searchable[1]]
    printed = {}
    for file in files:
        folder = tmp_path_factory.mktemp(file.stem)
        shutil.copy(file, folder / "input")
        printed[folder] = run(BIN / "bundle_bits", cwd=folder)
        assert re.search(r"logits \w{16}|scores \w{8}", printed[folder])
    return printed


def needed_symbols(prefix, objects, folder):
    """What the objects need from elsewhere. A weak reference is no need."""
    run(f"{prefix}ld", "-r", *objects, "-o", folder / "all")
    lines = run(f"{prefix}nm", "--undefined-only", folder / "all").splitlines()
    return {name for kind, name in map(str.split, lines) if kind == "U"}


def test_it_is_one_header_a_few_sources_and_the_licences(bundle):
    others = {path.name for path in bundle.iterdir() if path.suffix != ".cpp"}
    assert others == {"thimble.h", "LICENSES.txt"}
    assert 2 <= len(list(bundle.glob("*.cpp"))) <= 6
    licences = (bundle / "LICENSES.txt").read_text()
    assert (ROOT / "LICENSE").read_text() in licences
    assert "Yann Collet" in licences and "Redistributions in binary form" in licences
    assert "Google" in licences and "END OF TERMS AND CONDITIONS" in licences
    # This machine has these headers, so a compiler would not miss them.
    code = "".join(path.read_text() for path in bundle.glob("thimble*"))
    assert not re.search(r"^\s*#\s*include.*(flatbuffers/|xxh|_generated)", code, re.MULTILINE)
    assert str(ROOT) not in code


def test_the_cortex_m7_gives_the_hosts_bits_with_no_heap(bundle, hosts_bits, tmp_path):
    sources = sorted(bundle.glob("*.cpp"))
    run("arm-none-eabi-g++", *OPTIONS, *M7, *M7_HEADERS, "-c", *sources, cwd=tmp_path)
    objects = sorted(tmp_path.glob("*.o"))
    needed = needed_symbols("arm-none-eabi-", objects, tmp_path)
    arithmetic = r"__aeabi_(?!unwind|atexit)\w+|__(popcount|c[lt]z)\w+"
    assert [name for name in needed if not re.fullmatch(f"{C_LIBRARY}|{arithmetic}", name)] == []
    assert not re.search(r"\bvfn?m[as]\b", run("arm-none-eabi-objdump", "-d", *objects))

    # The start-up code is the C library's, and none of it is Thimble's.
    library = ("--specs=picolibc.specs", "--oslib=semihost", "--crt0=semihost")
    memory = {"flash": 0, "flash_size": "4M", "ram": 0x60000000, "ram_size": "16M"}
    layout = [f"-Wl,--defsym=__{name}={value}" for name, value in memory.items()]
    layout += ["-Wl,--defsym=__stack_size=16K", "-Tpicolibc.ld"]
    image = tmp_path / "image.elf"
    run("arm-none-eabi-gcc", *M7, *library, *layout, "-I", bundle, PROGRAM, *objects, "-o", image)
    assert not re.search(r" _*(malloc|sbrk)$", run("arm-none-eabi-nm", image), re.MULTILINE)

    qemu = ("qemu-system-arm", "-M", "mps2-an500", "-display", "none", "-kernel", image)
    console = ("-chardev", "stdio,id=out", "-semihosting-config", "enable=on,chardev=out")
    for folder, expected in hosts_bits.items():
        assert run(*qemu, *console, cwd=folder) == expected, folder


@pytest.mark.parametrize(
    "compiler",
    [
        "g++",
        "clang++",
        pytest.param("g++ -march=native", marks=pytest.mark.long),
        pytest.param("clang++ -march=native", marks=pytest.mark.long),
    ],
)
def test_the_host_gives_the_librarys_bits_with_no_cxx_runtime(
    bundle, hosts_bits, tmp_path, compiler
):
    run(*compiler.split(), *OPTIONS, "-c", *sorted(bundle.glob("*.cpp")), cwd=tmp_path)
    objects = sorted(tmp_path.glob("*.o"))
    allowed = f"{C_LIBRARY}|_GLOBAL_OFFSET_TABLE_|__stack_chk_fail|__mem\\w+_chk|__popcount\\w+"
    needed = needed_symbols("", objects, tmp_path)
    assert [name for name in needed if not re.fullmatch(allowed, name)] == []
    assert "thimble_flatbuffers" in (symbols := run("nm", "--demangle", *objects))
    assert not re.search(r"\bflatbuffers::", symbols)

    run("cc", "-I", bundle, PROGRAM, *objects, "-lm", "-o", tmp_path / "program")
    for folder, expected in hosts_bits.items():
        assert run(tmp_path / "program", cwd=folder) == expected, folder


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        (["-Os", "-std=gnu++17"], "with -std=c++20"),
        (["-std=c++20"], "with -Os or -O2"),
        (["-std=c++20", "-Ofast"], "without -ffast-math"),
    ],
)
def test_a_wrong_command_gets_advice_and_little_else(bundle, options, advice):
    printed = run("g++", *options, "-fsyntax-only", bundle / "thimble_kernels.cpp", status=1)
    assert advice in printed and printed.count("error:") <= 2


def test_a_second_run_leaves_alone_what_has_not_changed(bundle, tmp_path):
    copy = shutil.copytree(bundle, tmp_path / "copy")
    (copy / "thimble_runtime.cpp").write_text("edited")
    (copy / "main.c").write_text("mine")
    before = (copy / "thimble.h").stat().st_mtime_ns
    run(SCRIPT, copy)
    assert (copy / "thimble.h").stat().st_mtime_ns == before
    assert (copy / "main.c").read_text() == "mine"
    for path in bundle.iterdir():
        assert (copy / path.name).read_bytes() == path.read_bytes()


def test_a_file_that_is_not_a_bundles_is_never_replaced(tmp_path):
    (tmp_path / "thimble.h").write_text("mine")
    assert "is not a bundle's" in run(SCRIPT, tmp_path, status=1)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def zephyr_folder():
    described = dict(re.findall(r"(\w+): (\S+)$", (ROOT / "zephyr/module.yml").read_text(), re.M))
    assert "config THIMBLE\n" in (ROOT / described["kconfig"]).read_text()
    return ROOT / described["cmake"]


def configure_stand_in(sdk, module, build, *settings):
    """Returns the commands that would compile each file."""
    source = ROOT / "tests/devices/stand_ins" / sdk
    settings += (f"-DMODULE={module}", f"-DPYTHON_EXECUTABLE={sys.executable}")
    settings += ("-DCMAKE_EXPORT_COMPILE_COMMANDS=ON",)
    toolchain = ROOT / "toolchains/cortex-m7.cmake"
    run("cmake", "-S", source, "-B", build, "--toolchain", toolchain, *settings)
    return json.loads((build / "compile_commands.json").read_text())


@pytest.mark.parametrize("sdk", ["zephyr", "esp-idf"])
def test_a_stand_in_for_the_sdk_compiles_the_bundle_and_a_program(bundle, tmp_path, sdk):
    module = tmp_path / "thimble"
    module.symlink_to(ROOT / "toolchains/esp-idf/thimble")
    module = zephyr_folder() if sdk == "zephyr" else module
    entries = configure_stand_in(sdk, module, tmp_path / "build", "-DCONFIG_THIMBLE=y")
    names = {entry["file"].rpartition("/")[2] for entry in entries}
    assert names == {PROGRAM.name, *(path.name for path in bundle.glob("*.cpp"))}
    for entry in entries:
        run(*shlex.split(entry["command"]), "-fsyntax-only", cwd=entry["directory"])


def test_the_zephyr_module_adds_nothing_until_it_is_turned_on(tmp_path):
    entries = configure_stand_in("zephyr", zephyr_folder(), tmp_path)
    assert [entry["file"] for entry in entries] == [str(PROGRAM)]
