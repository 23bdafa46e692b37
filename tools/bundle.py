#!/usr/bin/env python3
"""Writes the core as one header and a few sources, which need nothing but a C++20 compiler.

Each source holds all that it includes, but for the compiler's own headers and thimble.h. This
script needs CMake, flatc, and the headers of FlatBuffers and xxHash. docs/installing.md has more.
"""

from __future__ import annotations

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PUBLIC_HEADERS = [ROOT / "runtime/thimble.h", ROOT / "runtime/thimble_search.h"]
INCLUDE = re.compile(r'\s*#\s*include\s*[<"]([^>"]+)[>"]')
DIRECTIVE = re.compile(r"\s*#\s*(if|el|endif|pragma once)")
GUARD = re.compile(r"^#ifndef (\w+_H_?)\n#define \1$", re.MULTILINE)
MARK = "/* Part of Thimble's source bundle."
BANNER = f"""{MARK} tools/bundle.py joined it from other files, and changed only
 * their #include and #pragma once lines. Do not edit it. LICENSES.txt has the licences. */"""


class Joiner:
    """Joins files into one text, and puts each header in the place of its first #include."""

    def __init__(self, folders: list[Path], packages: dict[str, Path], known: list[Path]) -> None:
        """`packages` has the folder for each first part of a name, such as "flatbuffers"."""
        self.folders = folders
        self.packages = packages
        self.lines: list[str] = []
        # The headers that are in the text, for each #if that is open. One that came within an #if
        # may have been skipped, so it is put in again when it is next included outside.
        self.scopes = [set(known)]

    def find(self, name: str, includer: Path) -> Path | None:
        """None is for a header that the compiler has."""
        if folder := self.packages.get(name.partition("/")[0]):
            return folder / name
        folders = self.folders
        if includer.is_relative_to(ROOT):
            folders = [includer.parent, *folders]
        return next((folder / name for folder in folders if (folder / name).is_file()), None)

    def add(self, path: Path) -> None:
        if any(path in scope for scope in self.scopes):
            return
        label = path.relative_to(ROOT).as_posix() if path.is_relative_to(ROOT) else path.name
        self.lines.append(f"/* ---- {label} ---- */")
        text = path.read_text(encoding="utf-8")
        guard = GUARD.search(text)
        says_once = "#pragma once" in text.splitlines()
        if guard or says_once:  # a header with neither is meant to be read each time
            self.scopes[-1].add(path)
        if says_once:  # which means nothing in a joined file
            macro = "THIMBLE_ONCE_" + re.sub(r"\W", "_", label).upper()
            self.lines += [f"#ifndef {macro}", f"#define {macro}"]
        outside = len(self.scopes)
        for line in text.splitlines():
            if guard and line == f"#ifndef {guard[1]}":
                self.lines.append(line)
            else:
                self.add_line(line, path, outside)
        if says_once:
            self.lines.append("#endif")

    def add_line(self, line: str, path: Path, outside: int) -> None:
        """`outside` is the count of scopes at the start of the file."""
        if (include := INCLUDE.match(line)) and (header := self.find(include[1], path)):
            self.add(header)
            return
        kind = directive[1] if (directive := DIRECTIVE.match(line)) else None
        if kind == "if":
            self.scopes.append(set())
        elif kind == "el":
            self.scopes[-1] = set()
        elif kind == "endif" and len(self.scopes) > outside:  # or else it ends the file's guard
            self.scopes.pop()
        if kind != "pragma once":
            self.lines.append(line)

    def text(self) -> str:
        return "\n".join([BANNER, *self.lines, ""])


def read_inputs(generated: Path, settings: list[str]) -> dict[str, str]:
    """Compiles the schemas, and returns the variables of CMake that say what else goes in."""
    definitions = [f"-D{setting}" for setting in (f"generated_dir={generated}", *settings)]
    script = ROOT / "tools/bundle/inputs.cmake"
    if subprocess.run(["cmake", *definitions, "-P", script], check=False).returncode != 0:
        sys.exit(1)
    lines = (generated / "inputs.txt").read_text(encoding="utf-8").splitlines()
    return dict(line.split("=", 1) for line in lines)


def units_of(inputs: dict[str, str]) -> dict[str, list[str]]:
    """The files that each source is joined from. An instruction set has a source of its own."""
    units = {
        name.removesuffix("_sources"): files.split(";")
        for name, files in inputs.items()
        if name.endswith("_sources")
    }
    portable = [*units.pop("portable"), *units.pop("probe")]
    units["runtime"] = [name for name in portable if name.startswith("runtime/")]
    units["kernels"] = [name for name in portable if not name.startswith("runtime/")]
    return units


def code_of(inputs: dict[str, str], generated: Path) -> dict[str, str]:
    """The text of the header and of each source, by name."""
    folders = [ROOT, ROOT / "runtime", generated]
    packages = {
        "flatbuffers": Path(inputs["THIMBLE_FLATBUFFERS_DIR"]),
        "xxhash.h": Path(inputs["THIMBLE_XXHASH_DIR"]),
    }
    header = Joiner(folders, packages, known=[])
    for path in PUBLIC_HEADERS:
        header.add(path)
    code = {"thimble.h": header.text()}

    for name, files in units_of(inputs).items():
        source = Joiner(folders, packages, known=PUBLIC_HEADERS)
        if name != "runtime":
            source.lines.append("#define THIMBLE_BUNDLE_KERNELS")
        source.add(ROOT / "tools/bundle/prelude.hpp")
        source.lines.append('#include "thimble.h"')
        source.add(ROOT / "backends/target.hpp")
        is_everywhere = name in ("runtime", "kernels")
        source.lines.append(f"#if {1 if is_everywhere else inputs[f'{name}_condition']}")
        for file in files:
            source.add(ROOT / file)
        source.lines.append("#endif")
        code[f"thimble_{name}.cpp"] = source.text()
    return code


def licences_of(inputs: dict[str, str], apache: Path | None) -> str:
    """xxHash has its licence at the top of its header. FlatBuffers' headers only name theirs."""
    headers = Path(inputs["THIMBLE_FLATBUFFERS_DIR"], "flatbuffers").resolve()
    prefix = headers.parent.parent
    usual = [
        prefix / "LICENSE",
        prefix / "LICENSE.txt",
        *prefix.glob("share/licenses/flatbuffers/LICENSE*"),
        Path("/usr/share/common-licenses/Apache-2.0"),
    ]
    for path in [apache] if apache else usual:
        terms = path.read_text(encoding="utf-8") if path.is_file() else ""
        if "Apache License" in terms:
            break
    else:
        sys.exit("FlatBuffers' licence, Apache 2.0, was not found. Name its file with --apache.")

    def first_comment(header: Path) -> str:
        comment = header.read_text(encoding="utf-8").partition("*/")[0]
        return re.sub(r"^[/ ]\* ?", "", comment, flags=re.MULTILINE).strip() + "\n"

    parts = {
        "Thimble": (ROOT / "LICENSE").read_text(encoding="utf-8"),
        "xxHash": first_comment(Path(inputs["THIMBLE_XXHASH_DIR"], "xxhash.h")),
        "FlatBuffers": first_comment(headers / "flatbuffers.h") + terms,
    }
    return "\n".join(f"==== {name} ====\n\n{text}" for name, text in parts.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to write the bundle")
    parser.add_argument(
        "-D",
        dest="settings",
        action="append",
        default=[],
        metavar="NAME=PATH",
        help="THIMBLE_FLATC, THIMBLE_FLATBUFFERS_DIR or THIMBLE_XXHASH_DIR, as for CMake",
    )
    parser.add_argument("--apache", type=Path, metavar="FILE", help="FlatBuffers' licence")
    parser.add_argument("--code-only", action="store_true", help="leave out LICENSES.txt")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as generated:
        inputs = read_inputs(Path(generated), arguments.settings)
        files = code_of(inputs, Path(generated))
    if not arguments.code_only:
        files["LICENSES.txt"] = licences_of(inputs, arguments.apache)

    # Thimble's own runtime/thimble.h, for one, must not be replaced.
    header = arguments.folder / "thimble.h"
    is_bundle = header.is_file() and header.read_bytes().startswith(MARK.encode())
    paths = {arguments.folder / name: text.encode() for name, text in sorted(files.items())}
    if not is_bundle and (taken := [path for path in paths if path.exists()]):
        sys.exit(f"{taken[0]} is there already, and is not a bundle's. Choose another folder.")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for path, content in paths.items():
        # A file that is left alone is not compiled again.
        if not path.exists() or path.read_bytes() != content:
            path.write_bytes(content)
        print(path.as_posix())


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        sys.exit(f"{error.filename}: {error.strerror}")
