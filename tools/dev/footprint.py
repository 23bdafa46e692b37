#!/usr/bin/env python3
"""Measures the core on Cortex-M55: its code, and the most stack that any call can use.

The library is linked twice: with the functions that take text to text, and with every function of
the C API. The figures include what those take from libgcc and the C library. The stack is the
deepest path through the disassembly, on one thread and without the caller's own callbacks.
"""

import argparse
import functools
import json
import re
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

# What a program needs to check a model, to plan, and to answer a text or a chat, with reuse in RAM.
TEXT_TO_TEXT = [
    "thimble_error_format",
    "thimble_model_open",
    "thimble_model_verify",
    "thimble_plan_memory",
    "thimble_pool_create",
    "thimble_request_defaults",
    "thimble_session_open",
    "thimble_session_start_text",
    "thimble_session_start_chat",
    "thimble_session_step",
    "thimble_session_wipe",
    "thimble_session_close",
]
# std::sort recurses at most 2 log2(n) deep. Any other recursion is an error.
SORT_DEPTH = 64
# Only a caller's run_tasks calls these; with one thread the same work is called directly.
TASK = re.compile(r"Tasks(::|3)run.*_FUN")  # the longest names stay mangled
# What these call through a pointer is the caller's code.
CALLS_ONLY_CALLBACKS = re.compile(r"FlashStorage")

BRANCH = re.compile(r"^(b|bl|cbn?z)(eq|ne|cs|cc|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)?(\.[nw])?$")


@dataclass
class Function:
    name: str
    frame: int = 0
    targets: set[int] = field(default_factory=set)
    indirect: bool = False


def tool(name: str, *arguments: object) -> str:
    return subprocess.check_output([f"arm-none-eabi-{name}", *map(str, arguments)], text=True)


def link(library: Path, api: list[str], image: Path) -> None:
    target = ["-mcpu=cortex-m55", "-mthumb", "-mfloat-abi=hard", "--specs=picolibc.specs"]
    layout = [
        "-nostartfiles",
        "-Wl,--defsym=__flash_size=16M,--entry=0,--emit-relocs,--gc-sections",
    ]
    kept = [f"-Wl,--require-defined={name}" for name in api]
    tool("gcc", *target, *layout, *kept, library, "-o", image)


def pushed_bytes(operation: str, operands: str) -> int:
    """How far one instruction lowers the stack pointer."""
    if re.match(r"v?push", operation) or (re.match("v?stmdb", operation) and "sp!" in operands):
        total = 0
        for registers in operands.partition("{")[2].rstrip("}").split(", "):
            span = re.fullmatch(r"[a-z](\d+)-[a-z](\d+)", registers)
            count = int(span[2]) - int(span[1]) + 1 if span else 1
            total += count * (8 if registers.startswith("d") else 4)
        return total
    if stored := re.search(r"\[sp, #-(\d+)\]!", operands):
        return int(stored[1])
    if operation.startswith("sub") and operands.startswith("sp,"):
        if lowered := re.fullmatch(r"sp, (?:sp, )?#(\d+)", operands):
            return int(lowered[1])
        raise SystemExit(f"a frame has no fixed size: {operation} {operands}")
    return 0


def read_functions(image: Path) -> dict[int, Function]:
    """By address. A frame counts every push in the function, whichever path it is on."""
    functions: dict[int, Function] = {}
    function = Function("")
    for line in tool("objdump", "-dC", "--no-show-raw-insn", image).splitlines():
        if start := re.fullmatch(r"([0-9a-f]+) <(.*)>:", line):
            function = functions[int(start[1], 16)] = Function(start[2])
        elif instruction := re.match(r" *[0-9a-f]+:\t(\S+)\t?([^\t]*)", line):
            operation, operands = instruction[1], instruction[2].strip()
            function.frame += pushed_bytes(operation, operands)
            target = re.search(r"([0-9a-f]+) <(.*?)(\+0x[0-9a-f]+)?>$", operands)
            if target and BRANCH.match(operation):
                if target[2] != function.name or (operation == "bl" and not target[3]):
                    function.targets.add(int(target[1], 16) - int(target[3] or "0", 16))
            elif operation.startswith(("blx", "bx")) and operands != "lr":
                function.indirect = True
    return functions


def address_taken(image: Path) -> set[int]:
    """The Thumb functions whose address is stored or loaded somewhere."""
    relocations = tool("readelf", "--relocs", "--wide", image)
    values = re.findall(r"R_ARM_(?:ABS32|THM_MOVW_ABS_NC) +([0-9a-f]+)", relocations)
    return {int(value, 16) - 1 for value in values if int(value, 16) % 2 == 1}


def deepest_call(image: Path) -> list[tuple[str, int]]:
    functions = read_functions(image)
    pointed_to = {
        address
        for address in address_taken(image) & functions.keys()
        if not TASK.search(functions[address].name)
    }
    entered: set[int] = set()

    def depth(path: list[tuple[str, int]]) -> int:
        return sum(frame for _, frame in path)

    @functools.cache
    def deepest(address: int) -> list[tuple[str, int]]:
        function = functions[address]
        if address in entered:
            raise SystemExit(f"the stack has no bound: {function.name} is recursive")
        entered.add(address)
        frame, targets = function.frame, set(function.targets)
        if "__introsort_loop" in function.name:
            frame, targets = frame * SORT_DEPTH, targets - {address}
        if function.indirect and not CALLS_ONLY_CALLBACKS.search(function.name):
            targets |= pointed_to
        return [(function.name, frame), *max(map(deepest, targets), key=depth, default=[])]

    api = [address for address, f in functions.items() if f.name.startswith("thimble_")]
    return max(map(deepest, api), key=depth)


def measure(library: Path, api: list[str]) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as folder:
        image = Path(folder) / "core.elf"
        link(library, api, image)
        code, data = map(int, tool("size", image).splitlines()[1].split()[:2])
        path = deepest_call(image)
    return {
        "code_bytes": code + data,
        "stack_bytes": sum(frame for _, frame in path),
        "deepest_call": [f"{frame} {name}" for name, frame in path],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="build-cortex-m55/lib/libthimble.a")
    library = parser.parse_args().library
    whole_api = re.findall(r" T (thimble_\w+)", tool("nm", library))
    report = {
        "text_to_text": measure(library, TEXT_TO_TEXT),
        "whole_core": measure(library, whole_api),
    }
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
