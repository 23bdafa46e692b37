#!/usr/bin/env python3
"""Measures how often a model makes the right call for a home command, and whether the probability
of its reply tells the wrong calls from the right ones. It needs the Python package.

The commands and their calls, in home_commands.jsonl, were written and labelled by a language model.
"""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import thimble

Room = Literal["kitchen", "living room", "bedroom", "bathroom", "office"]
THRESHOLDS = (0.5, 0.8)


def set_light(room: Room, on: bool) -> None:
    """Turns the light in a room on or off."""


def set_brightness(room: Room, percent: int) -> None:
    """Sets how bright the light in a room is, from 0 to 100."""


def set_temperature(degrees: int) -> None:
    """Sets the thermostat, in degrees Celsius."""


def get_temperature(room: Room) -> None:
    """Reads the temperature of a room."""


def set_lock(door: Literal["front", "back", "garage"], locked: bool) -> None:
    """Locks or unlocks a door."""


def start_timer(minutes: int) -> None:
    """Starts a timer."""


def set_blinds(room: Room, open: bool) -> None:
    """Opens or closes the blinds in a room."""


def add_to_shopping_list(item: str) -> None:
    """Adds an item to the shopping list."""


TOOLS = (
    set_light,
    set_brightness,
    set_temperature,
    get_temperature,
    set_lock,
    start_timer,
    set_blinds,
    add_to_shopping_list,
)


@dataclass
class Trial:
    has_called: bool
    is_right: bool  # one call, with the right tool and every argument right
    probability: float


def try_command(model: thimble.Model, command: dict[str, Any], must_call: bool) -> Trial:
    reply = model.chat(
        command["said"],
        tools=TOOLS,
        run_tools=False,
        must_call=must_call,
        temperature=0,
        logprobs=True,
        max_tokens=120,
    )
    made = [(call.name, json.dumps(call.arguments, sort_keys=True).lower()) for call in reply.calls]
    wanted = (command["name"], json.dumps(command["arguments"], sort_keys=True))
    return Trial(bool(made), made == [wanted], reply.probability or 0)


def summary(trials: list[Trial]) -> dict[str, object]:
    right = [trial.probability for trial in trials if trial.is_right]
    wrong = [trial.probability for trial in trials if trial.has_called and not trial.is_right]
    # The chance that a right call is likelier than a wrong one: the area under the ROC curve.
    ordered = [(a > b) + (a == b) / 2 for a in right for b in wrong]
    return {
        "right": len(right),
        "wrong": len(wrong),
        "no_call": len(trials) - len(right) - len(wrong),
        "area": round(sum(ordered) / len(ordered), 2) if ordered else None,
        "right_and_wrong_above": {
            threshold: [sum(p >= threshold for p in kind) for kind in (right, wrong)]
            for threshold in THRESHOLDS
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    lines = Path(__file__).with_suffix(".jsonl").read_text().splitlines()
    commands = [json.loads(line) for line in lines]
    for name in parser.parse_args().models:
        with thimble.Model(name, context=2048) as model:
            for must_call in (False, True):
                trials = [try_command(model, command, must_call) for command in commands]
                print(
                    json.dumps({"model": name, "must_call": must_call} | summary(trials)),
                    flush=True,
                )


if __name__ == "__main__":
    main()
