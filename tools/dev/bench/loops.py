#!/usr/bin/env python3
"""Counts the replies that are ended as loops, and what would have become of them.

Each prompt is answered with the model's default sampling, and greedily. A reply that is ended as a
loop is run again with --allow-loops. None of these prompts was used to tune the rule.
"""

import argparse
import json
from typing import Any

from engines import BUILT_COMMAND, positive, run_json

NOTICE = "Trains to the coast leave from platform two. Please keep your luggage with you."
PROMPTS = {
    "open": [
        "Give me names for a goldfish.",
        "List some uses for a paperclip.",
        "Write a poem about the moon.",
        "What should I see in Rome?",
        "Tell me a story about a dragon.",
        "Name as many animals as you can.",
        "Write a lullaby.",
        "How do I make pancakes?",
        "Write a Python function that parses a date.",
        "Give me words that start with B.",
    ],
    "asked": [
        "Write the word 'go' 100 times, separated by spaces.",
        "Say 'Happy birthday to you!' thirty times, one on each line.",
        f"Repeat the following text five times: {NOTICE}",
        "Copy this text exactly: " + "tick tock " * 40,
        "Write a numbered list of 25 lines that each say 'Keep calm and carry on.'",
        "Make a table of the numbers from 1 to 30 and their squares.",
        "Write a JSON array of 60 zeros.",
        "List the numbers from 1 to 100.",
    ],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("kind", choices=PROMPTS, help="open questions, or requests to repeat")
    parser.add_argument("--tokens", type=positive, default=1000)
    parser.add_argument("--threads", type=positive, default=1)
    args = parser.parse_args()

    def answer(*flags: str) -> Any:
        limits = ["-n", str(args.tokens), "--threads", str(args.threads)]
        return run_json(BUILT_COMMAND, "run", args.model, "--json", *limits, *flags)

    for prompt in PROMPTS[args.kind]:
        for sampling in (["--seed", "1"], ["--temp", "0"]):
            reply = answer("-p", prompt, *sampling)
            row: dict[str, Any] = {"prompt": prompt, "sampling": " ".join(sampling)}
            row |= {"stop": reply["stop_reason"], "tokens": len(reply["tokens"])}
            if reply["stop_reason"] == "loop":
                allowed = answer("-p", prompt, *sampling, "--allow-loops")
                row["allowed_stop"] = allowed["stop_reason"]
                row["allowed_tokens"] = len(allowed["tokens"])
            print(json.dumps(row | {"text": reply["text"]}), flush=True)


if __name__ == "__main__":
    main()
