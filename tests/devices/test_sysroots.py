"""Where a cross build takes its dependencies from, and the arm64 package, which has a sysroot."""

import re
import shutil
from pathlib import Path

import pytest
from command import BIN, ROOT, result
from devices import run
from server import Server

EITHER_WAY = pytest.mark.parametrize("variable", ["CMAKE_SYSROOT", "CMAKE_FIND_ROOT_PATH"])


@pytest.fixture
def sysroot(tmp_path):
    """It has the core's dependencies. The C library is the compiler's own."""
    headers = tmp_path / "sysroot/usr/include"
    shutil.copytree("/usr/include/flatbuffers", headers / "flatbuffers")
    shutil.copy("/usr/include/xxhash.h", headers)
    return tmp_path / "sysroot"


def configure(sysroot, *settings, variable="CMAKE_SYSROOT", preset="aarch64-linux", status=0):
    """Returns what CMake says of a failure, without its own line breaks."""
    folders = ("-S", ROOT, "-B", sysroot.with_name("build"), f"-D{variable}={sysroot}")
    quiet = ("sh", "-c", 'exec "$@" >/dev/null', "sh")
    printed = run(*quiet, "cmake", "--preset", preset, *folders, *settings, status=status)
    return " ".join(printed.split())


def found_paths(sysroot):
    cache = (sysroot.with_name("build") / "CMakeCache.txt").read_text()
    return dict(re.findall(r"^(\w+):\w*PATH=(.*)", cache, re.MULTILINE))


@EITHER_WAY
def test_the_compiler_reads_the_sysroots_headers(sysroot, variable):
    for header in ("xxhash.h", "flatbuffers/flatbuffers.h"):
        (sysroot / "usr/include" / header).write_text(f'#error "the sysroot has {header}"\n')
    configure(sysroot, "-GUnix Makefiles", "-DTHIMBLE_JOIN=OFF", variable=variable)
    make = ("sh", "-c", 'exec make -C "$@" 2>&1', "sh", sysroot.with_name("build"))
    run(*make, "thimble_schemas")
    assert "the sysroot has xxhash.h" in run(*make, "codecs/checksum.i", status=2)
    assert "the sysroot has flatbuffers/" in run(*make, "runtime/model/model.i", status=2)


@EITHER_WAY
def test_a_header_that_the_sysroot_lacks_is_not_taken_from_the_host(sysroot, variable):
    (sysroot / "usr/include/xxhash.h").unlink()
    message = configure(sysroot, variable=variable, status=1)
    assert f"xxhash.h was not found under {sysroot}" in message

    assert "-DTHIMBLE_XXHASH_DIR=" in message
    configure(sysroot, "-DTHIMBLE_XXHASH_DIR=/usr/include", variable=variable)


def test_nor_is_a_package_of_the_commands(sysroot):
    for name in ("include/boost/json/src.hpp", "include/utf8proc.h", "lib/libutf8proc.so"):
        (sysroot / "usr" / name).parent.mkdir(parents=True, exist_ok=True)
        (sysroot / "usr" / name).touch()
    message = configure(sysroot, "-DTHIMBLE_TOOLS=ON", status=1)
    assert f"Eigen was not found under {sysroot}" in message
    assert found_paths(sysroot)["THIMBLE_UTF8PROC"] == str(sysroot / "usr/lib/libutf8proc.so")


def test_a_bare_metal_build_takes_from_the_host_only_what_its_sysroot_lacks(sysroot):
    (sysroot / "usr/include/xxhash.h").unlink()
    configure(sysroot, preset="cortex-m55")
    found = found_paths(sysroot)
    assert found["THIMBLE_FLATBUFFERS_DIR"] == str(sysroot / "usr/include")
    assert found["THIMBLE_XXHASH_DIR"] == "/usr/include"


def test_a_flatc_that_does_not_match_the_headers_is_named(sysroot):
    base = sysroot / "usr/include/flatbuffers/base.h"
    base.write_text(re.sub(r"(define FLATBUFFERS_VERSION_MAJOR) \d+", r"\1 99", base.read_text()))
    version = run("flatc", "--version").split()[-1]
    message = configure(sysroot, status=1)
    assert f"flatc is version {version}, but" in message
    assert f"{sysroot}/usr/include are version 99.{version.partition('.')[2]}" in message
    assert "does not run here" in configure(sysroot, f"-DTHIMBLE_FLATC={base}", status=1)


@pytest.mark.long
def test_the_arm64_package_serves_the_hosts_reply(packed, tmp_path):
    run(ROOT / "tools/package-arm64.sh")
    build = ROOT / "build-arm64"
    package = build / f"thimble_{result('version')['version']}_arm64.deb"
    assert run("dpkg-deb", "--field", package, "Architecture") == "arm64\n"
    # apt, as on an arm64 system that has nothing installed, can satisfy Depends.
    apt = ("apt-get", "-c", build / "apt/apt.conf", "--no-install-recommends", "--simulate")
    installed = re.findall(r"^Inst ([^ :]+)", run(*apt, "install", package), re.MULTILINE)
    assert "thimble" in installed and not [name for name in installed if name.endswith("-dev")]

    # The system that it runs on has only those packages.
    system = tmp_path / "system"
    run("dpkg-deb", "--extract", package, system)
    for name in installed:
        for archive in (build / "apt/archives").glob(f"{name}_*.deb"):
            run("dpkg-deb", "--extract", archive, system)
    [loader] = system.glob("**/aarch64-linux-gnu/ld-linux-aarch64.so.1")
    libraries = ":".join(map(str, system.glob("**/lib/aarch64-linux-gnu")))
    program = ("qemu-aarch64", loader, "--library-path", libraries, system / "usr/bin/thimble")
    loaded = re.findall(r"=> (\S+)", run(*program[:-1], "--list", program[-1]))
    assert len(loaded) > 10 and all(Path(path).is_relative_to(system) for path in loaded)

    asked = {"temperature": 0.9, "logprobs": True, "ignore_eos": True}
    with Server(packed()) as host, Server(packed(), program=program) as emulated:
        choices = emulated.chat(**asked)["choices"]
        assert choices == host.chat(**asked)["choices"] and len(choices[0]["token_ids"]) == 12
    assert "neon" in run(*program, "doctor", "--self-test")
    manual = (system / "usr/share/man/man1/thimble.1").read_text()
    assert manual == run(BIN / "thimble", "help", "--man")
