"""Thimble as its users get it, used from outside the checkout."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from command import BIN, ROOT, result
from devices import run

# One worker installs the package, once.
installed = pytest.mark.xdist_group("package")
QUESTION = "Hello there"


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """CI installs the package for real, and then removes it. Elsewhere it is only unpacked."""
    folder = tmp_path_factory.mktemp("deb")
    run("cpack", "-B", folder, cwd=BIN.parent)
    [package] = folder.glob("thimble_*.deb")
    depends = run("dpkg-deb", "--field", package, "Depends")
    assert "libmimalloc" in depends and "libedit" in depends and "readline" not in depends
    known = subprocess.run(["dpkg", "--status", "thimble"], capture_output=True, check=False)
    if os.environ.get("CI") and os.geteuid() == 0 and known.returncode != 0:
        run("dpkg", "--install", package)
        yield Path("/usr")
        run("dpkg", "--purge", "thimble")
    else:
        run("dpkg-deb", "--extract", package, folder / "root")
        yield folder / "root" / "usr"


@pytest.fixture
def examples(tmp_path):
    return shutil.copytree(ROOT / "tests" / "examples", tmp_path / "examples")


@pytest.fixture(scope="module")
def expected(packed):
    flags = ("--temp", 0, "--repeat-penalty", 1, "-n", 40)
    text = result("run", packed(), "-p", QUESTION, *flags)["text"]
    assert len(text) > 10
    return text + "\n"


@installed
def test_the_installed_command_packs_and_answers(prefix, tmp_path):
    model = shutil.copytree(ROOT / "tests/fixtures/llama", tmp_path / "llama")
    ask = ("run", model, "-p", QUESTION, "--temp", 0, "--repeat-penalty", 1, "-n", 40)
    env = {"THIMBLE_CACHE": tmp_path / "cache"}
    expected = run(BIN / "thimble", *ask, env={"THIMBLE_CACHE": tmp_path / "other"})
    assert run(prefix / "bin/thimble", *ask, cwd=tmp_path, env=env) == expected
    assert len(expected) > 10


@installed
def test_the_man_page_and_the_completions_lie_where_debians_programs_look(prefix):
    for path, command in (
        ("man/man1/thimble.1", ("help", "--man")),
        ("bash-completion/completions/thimble", ("completion", "bash")),
        ("zsh/vendor-completions/_thimble", ("completion", "zsh")),
        ("fish/vendor_completions.d/thimble.fish", ("completion", "fish")),
    ):
        assert (prefix / "share" / path).read_text() == run(prefix / "bin/thimble", *command)


@installed
def test_find_package_gives_both_libraries_to_a_project_in_c(prefix, examples, packed, expected):
    build = examples / "build"
    run("cmake", "-S", examples / "installed", "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", build)
    for program in ("answer", "answer_shared"):
        assert run(build / program, packed(), QUESTION) == expected
        needed = run("readelf", "--dynamic", build / program)
        assert ("libthimble.so" in needed) == (program == "answer_shared")
    assert run(build / "hosted", packed(), '{"const": 7}', QUESTION).strip() == "7"


@installed
def test_the_search_example_needs_only_what_is_installed(prefix, examples, searchable):
    folder = prefix / "lib"
    query = ("pkg-config", "--cflags", "--libs", "thimble")
    flags = run(*query, env={"PKG_CONFIG_PATH": folder / "pkgconfig"}).split()
    strict = ("-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror")
    run("cc", *strict, "search.c", *flags, "-o", "search", cwd=examples)
    ask = (searchable[1], "The café sells tea.")
    printed = run(examples / "search", *ask, env={"LD_LIBRARY_PATH": folder})
    assert printed == run(BIN / "search", *ask) != ""


@pytest.mark.parametrize("static", [False, True])
@installed
def test_pkg_config_gives_both_libraries(prefix, examples, packed, expected, static):
    folder = prefix / "lib"
    query = ("pkg-config", *(["--static"] * static), "--cflags", "--libs", "thimble")
    flags = run(*query, env={"PKG_CONFIG_PATH": folder / "pkgconfig"}).split()
    strict = ("-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror")
    run("cc", *strict, "answer.c", *flags, *(["-static"] * static), "-o", "answer", cwd=examples)
    assert run(examples / "answer", packed(), QUESTION, env={"LD_LIBRARY_PATH": folder}) == expected


@installed
def test_the_cxx_header_needs_only_what_is_installed(prefix):
    run("c++", "-std=c++20", "-fsyntax-only", "-x", "c++", prefix / "include/thimble.hpp")


@pytest.mark.parametrize("name", ["thimble", "thimble_hosted"])
@installed
def test_exactly_the_c_api_is_exported(prefix, name):
    is_hosted = name == "thimble_hosted"
    paths = (prefix / "include").glob("thimble*.h")
    headers = "".join(path.read_text() for path in paths if is_hosted or "hosted" not in path.name)
    declared = set(re.findall(r"^THIMBLE_API [^(]*?(\w+)\(", headers, re.MULTILINE))
    library = prefix / f"lib/lib{name}.so"
    assert "thimble_session_step" in declared and ("thimble_pack" in declared) == is_hosted
    assert set(run("nm", "-D", "--defined-only", "-j", library).split()) == declared
    unwanted = "boost|mimalloc|libedit" + ("" if is_hosted else "|curl|crypto")
    assert not re.search(unwanted, run("readelf", "--dynamic", library))


# A program may well link the other library too.
@pytest.mark.parametrize("packages", [["thimble-hosted"], ["thimble", "thimble-hosted"]])
@installed
def test_pkg_config_gives_the_hosted_library(prefix, examples, packed, packages):
    folder = prefix / "lib"
    query = ("pkg-config", "--cflags", "--libs", *packages)
    flags = run(*query, env={"PKG_CONFIG_PATH": folder / "pkgconfig"}).split()
    strict = ("-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror")
    run("cc", *strict, "hosted.c", *flags, "-o", "hosted", cwd=examples)
    ask = (packed(), '{"type": "boolean"}', QUESTION)
    printed = run(examples / "hosted", *ask, env={"LD_LIBRARY_PATH": folder})
    assert printed.strip() in ("true", "false")


@installed
def test_cmake_refuses_a_static_runtime_beside_the_hosted_library(prefix, examples):
    with (examples / "installed/CMakeLists.txt").open("a") as project:
        project.write("target_link_libraries(answer PRIVATE thimble::hosted)\n")
    command = ["cmake", "-S", "installed", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}"]
    done = subprocess.run(command, cwd=examples, capture_output=True, text=True, check=False)
    assert done.returncode != 0 and "THIMBLE_RUNTIME" in done.stderr


def test_fetch_content_builds_only_the_library(examples, packed, expected, tmp_path):
    source = tmp_path / "source"
    names = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in names.split("\0"):
        if (ROOT / name).is_file():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, source / name)
    git = ("git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    run(*git, "init", "--initial-branch=main")
    run(*git, "add", ".")
    run(*git, "commit", "--no-gpg-sign", "--message=Copy the working tree")

    # Neither a parent's fast math nor its lack of a build type may reach the library.
    build = examples / "build"
    settings = (f"-DTHIMBLE_URL={source.as_uri()}", "-DTHIMBLE_TAG=main")
    flags = ("-DCMAKE_C_FLAGS=-ffast-math", "-DCMAKE_CXX_FLAGS=-ffast-math")
    run(
        "cmake",
        "-S",
        examples / "fetched",
        "-B",
        build,
        *settings,
        *flags,
        "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON",
    )
    for entry in json.loads((build / "compile_commands.json").read_text()):
        assert ("-O3" in entry["command"]) == entry["file"].endswith((".cpp", ".cxx")), entry
    # The bits are the same at any level, and this one compiles in a fraction of the time.
    run("cmake", build, "-DTHIMBLE_OPTIMISATION=-O0")
    run("cmake", "--build", build)
    assert run(build / "answer", packed(), QUESTION) == expected
    found = re.findall(r"^\w+(?=:\w*PATH=)", (build / "CMakeCache.txt").read_text(), re.MULTILINE)
    assert "THIMBLE_XXHASH_DIR" in found
    assert not re.search(
        "BOOST|CURL|MIMALLOC|OPENSSL|CLI11|UTF8PROC|DOCTEST|THIMBLE_EDIT", " ".join(found)
    )


def test_the_manual_shows_the_example_that_is_compiled():
    answer, search = ((ROOT / f"tests/examples/{n}.c").read_text() for n in ("answer", "search"))
    pages = "".join(path.read_text() for path in (ROOT / "README.md", *ROOT.glob("docs/*.md")))
    blocks = re.findall(r"^```c\n(.*?)^```", pages, re.MULTILINE | re.DOTALL)
    assert {block for block in blocks if "int main" in block} - {search} == {answer}
