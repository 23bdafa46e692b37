#!/usr/bin/env python3
"""Times replies with drafts and without, on real weights and three kinds of request.

The passages and questions come from a file in SQuAD's format, such as XQuAD's. The two settings
take turns, and the time of the prompt is left out. It stops if a draft changes a reply.
"""

import argparse
import json
import random
import sys
from pathlib import Path
from typing import Any

from engines import BUILT_COMMAND, BenchError, positive, run_json

Paragraph = dict[str, Any]


def misspell(text: str, draw: random.Random) -> str:
    """Swaps two letters in about one word of fifteen."""
    words = text.split(" ")
    for index, word in enumerate(words):
        if len(word) > 3 and draw.random() < 0.1:
            words[index] = word[0] + word[2] + word[1] + word[3:]
    return " ".join(words)


def prompts_about(article: dict[str, Any], draw: random.Random) -> dict[str, str]:
    paragraphs: list[Paragraph] = article["paragraphs"][:3]
    chosen = draw.choice(paragraphs)
    passages = "\n\n".join(paragraph["context"] for paragraph in paragraphs)
    question = draw.choice(chosen["qas"])["question"]
    topic = article["title"].replace("_", " ")
    return {
        "Correcting a text": "Correct the spelling of this text, and change nothing else.\n\n"
        + misspell(chosen["context"], draw),
        "Answering from passages": f"{passages}\n\nAnswer from the passages above. {question}",
        "Free chat": f"I keep hearing about {topic}. What should I know?",
    }


def ask(arguments: argparse.Namespace, prompt: str, *flags: object) -> Any:
    greedy = ("--temp", 0, "-n", arguments.tokens, "-t", arguments.threads)
    return run_json(
        arguments.thimble, "run", arguments.model, "-p", prompt, *greedy, *flags, "--json"
    )


def measure(arguments: argparse.Namespace) -> dict[str, list[tuple[Any, Any]]]:
    """For each kind of request, its replies without drafts and with them."""
    draw = random.Random(arguments.seed)
    articles = json.loads(arguments.questions.read_bytes())["data"]
    replies: dict[str, list[tuple[Any, Any]]] = {}
    for turn, article in enumerate(draw.sample(articles, min(arguments.prompts, len(articles)))):
        for kind, prompt in prompts_about(article, draw).items():
            if turn % 2 == 0:
                plain, drafted = ask(arguments, prompt, "--draft", 0), ask(arguments, prompt)
            else:
                drafted, plain = ask(arguments, prompt), ask(arguments, prompt, "--draft", 0)
            if any(plain[key] != drafted[key] for key in ("tokens", "logits_hash")):
                raise BenchError(f"a draft changed the reply to: {prompt}")
            replies.setdefault(kind, []).append((plain, drafted))
    return replies


def report(replies: dict[str, list[tuple[Any, Any]]]) -> None:
    print("| Request | Tokens | Tokens a pass | Speed over `--draft 0` |\n|---|--:|--:|--:|")
    for kind, pairs in replies.items():
        tokens = sum(len(drafted["tokens"]) for _, drafted in pairs)
        passes = sum(drafted["passes"] for _, drafted in pairs)
        without, with_drafts = (
            sum(reply["seconds"] - reply["first_token_seconds"] for reply in side)
            for side in zip(*pairs, strict=True)
        )
        print(f"| {kind} | {tokens:,} | {tokens / passes:.2f} | {without / with_drafts:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("questions", type=Path, help="a JSON file in SQuAD's format")
    parser.add_argument("--thimble", type=Path, default=BUILT_COMMAND, metavar="PROGRAM")
    parser.add_argument("-t", "--threads", type=positive, default=2)
    parser.add_argument("-n", "--tokens", type=positive, default=128, help="at most, in a reply")
    parser.add_argument("--prompts", type=positive, default=12, help="of each kind")
    parser.add_argument("--seed", type=int, default=0)
    try:
        report(measure(parser.parse_args()))
    except BenchError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
