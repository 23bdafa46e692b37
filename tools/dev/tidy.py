#!/usr/bin/env python3
"""Runs clang-tidy on source files, a folder at a time.

Most of the linter's time on a single file goes to the standard headers. So the files of a folder
that are compiled with the same options are joined into one unit, and those headers are read once.
Files of one folder therefore cannot use one private name for two things.
"""

import argparse
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

TIDY = "clang-tidy-22"
# Two of these in one unit would clash.
ENTRY_POINT = re.compile(
    r"^(int main\(|extern \"C\" int LLVMFuzzer)|DOCTEST_CONFIG_IMPLEMENT", re.M
)


@dataclass(frozen=True)
class Unit:
    build: Path
    command: tuple[str, ...]  # without the source file
    sources: tuple[Path, ...]

    def size(self) -> int:
        return sum(source.stat().st_size for source in self.sources)


def commands_of(build: Path) -> dict[Path, tuple[str, ...]]:
    """How the build compiles each of its files."""
    commands = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        commands[Path(entry["file"])] = tuple(words[: words.index("-o")])
    return commands


def units_of(build: Path, sources: list[Path]) -> list[Unit]:
    commands = commands_of(build)
    groups: dict[tuple[Path, tuple[str, ...]], list[Path]] = defaultdict(list)
    for source in sources:
        # With no command of its own, the linter borrows that of a similar file.
        command = commands.get(source, ())
        is_alone = not command or source.suffix != ".cpp" or ENTRY_POINT.search(source.read_text())
        groups[source if is_alone else source.parent, command].append(source)
    return [Unit(build, command, tuple(joined)) for (_, command), joined in groups.items()]


def join(unit: Unit) -> tuple[Path, Path]:
    """Writes the unit as a file with a database of its own, and returns the two."""
    parts = unit.sources[0].relative_to(Path.cwd()).parts
    folder = unit.build / "joined" / "-".join(parts)
    folder.mkdir(parents=True, exist_ok=True)
    # The analyzer follows paths into included files only if the main file has this name.
    joined = folder / "UnifiedSource.cpp"
    allowed = "// NOLINT(bugprone-suspicious-include)"
    joined.write_text("".join(f'#include "{source}"  {allowed}\n' for source in unit.sources))
    entry = {"directory": str(unit.build), "file": str(joined)}
    database = [{**entry, "arguments": [*unit.command, "-c", str(joined)]}]
    (folder / "compile_commands.json").write_text(json.dumps(database))
    # The project's settings are found from here, but not those of a top-level folder.
    if (settings := Path(parts[0]) / ".clang-tidy").exists():
        shutil.copy(settings, folder)
    return joined, folder


def is_clean(unit: Unit, nodes: int) -> bool:
    source, database = join(unit) if len(unit.sources) > 1 else (unit.sources[0], unit.build)
    limit = ["-Xclang", "-analyzer-config", "-Xclang", f"max-nodes={nodes}"]
    done = subprocess.run(
        [TIDY, "--quiet", f"-p={database}", *(f"--extra-arg={word}" for word in limit), source],
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode != 0:
        print(done.stdout + done.stderr, flush=True)
    return done.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--build",
        nargs="+",
        action="append",
        required=True,
        type=lambda name: Path(name).absolute(),
        metavar=("FOLDER", "FILE"),
        help="a configured build, and the files to check as it compiles them",
    )
    parser.add_argument(
        "--nodes", type=int, required=True, help="the most that the analyzer explores in a function"
    )
    arguments = parser.parse_args()
    units = [unit for build, *files in arguments.build for unit in units_of(build, files)]
    units.sort(key=Unit.size, reverse=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        verdicts = list(pool.map(partial(is_clean, nodes=arguments.nodes), units))
    files = sum(len(unit.sources) for unit in units)
    print(
        f"clang-tidy: {files} files in {len(units)} units, of which {verdicts.count(False)} failed"
    )
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()
