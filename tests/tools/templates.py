"""Compares Thimble's prompts with Jinja's, for any chat template, on seeded random chats.

Usage: templates.py TEMPLATE...

Each template is given to a tiny model, whose tokenizer gains the markers that the template has.
"""

import json
import random
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import jinja2
import numpy as np
from command import BIN
from jinja2.sandbox import ImmutableSandboxedEnvironment
from models import MARKER, copy_fixture, edit_json, read_tensors, tensor, write_tensors
from tokenizers import Tokenizer

BOS, EOS = "<s>", "</s>"
WORDS = ["a", "the", "Hello", "naïve", "日本語", "42", "3.14", "?", "<b>", "&", '"', "{x}", "\\n"]
GAPS = [" ", " ", " ", "\n", "\n\n", "  ", "\t", ""]
EDGES = ["", "", "", " ", "\n", "\n\n", " \n ", "\u00a0"]
# What pack says when it differs from a template in one of the ways that it may.
LIBERTIES = {"trimming": "white space", "empty": "empty system", "thoughts": "thoughts in past"}


def with_template(folder, source, added=(), family="qwen2"):
    """A tiny model with this template. Its markers are special tokens, but for those in `added`."""
    copy_fixture(folder, family)
    size = json.loads((folder / "config.json").read_text())["vocab_size"]
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    tokens, vocabulary = tokenizer["added_tokens"], tokenizer["model"]["vocab"]
    # The tokenizers library numbers added tokens itself, from the end of the vocabulary.
    ids = {*vocabulary.values(), *(token["id"] for token in tokens)}
    known = {token["content"] for token in tokens}
    for text in sorted({BOS, EOS, *added, *MARKER.findall(source)} - known):
        ids.add(max(ids) + 1)
        tokens.append({**tokens[0], "id": max(ids), "content": text, "special": text not in added})
    edit_json(folder / "tokenizer.json", added_tokens=tokens)
    size = max(size, max(ids) + 1)
    edit_json(folder / "config.json", vocab_size=size, max_position_embeddings=8192)
    tensors = read_tensors(folder)
    for name in {"model.embed_tokens.weight", "lm_head.weight"} & set(tensors):
        shape = (size, tensors[name][0]["shape"][1])
        tensors[name] = tensor(np.random.default_rng(0).normal(0, 0.1, shape))
    write_tensors(folder, tensors)
    edit_json(folder / "tokenizer_config.json", bos_token=BOS, eos_token=EOS)
    (folder / "chat_template.jinja").write_bytes(source.encode())
    return folder


def compiled(source):
    """As transformers runs it, but that a template with a fixed date to fall back on takes that."""

    def refuse(message):
        raise jinja2.TemplateError(message)

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.globals["raise_exception"] = refuse
    environment.filters["tojson"] = lambda value, ensure_ascii=False, **layout: json.dumps(
        value, ensure_ascii=ensure_ascii, **layout
    )
    if "strftime_now is defined" not in source:
        environment.globals["strftime_now"] = time.strftime
    source = re.sub(r"(\{%-?\s*)generation\b", r"\1if true", source)
    return environment.from_string(re.sub(r"(\{%-?\s*)endgeneration\b", r"\1endif", source))


def jinja_text(template, chat):
    """None if the template refuses the chat."""
    settings = {"enable_thinking": chat["thinking"]} if "thinking" in chat else {}
    for tools in (None, []):
        try:
            return template.render(
                messages=chat["messages"],
                add_generation_prompt=not chat.get("no_reply"),
                tools=tools,
                documents=None,
                bos_token=BOS,
                eos_token=EOS,
                **settings,
            )
        except (jinja2.TemplateError, TypeError):
            continue
    return None


def random_chat(draw, liberties):
    """Mostly of turns that alternate. It avoids what the format has said that it differs in."""

    def text(may_be_empty=True):
        words = [draw.choice(WORDS) + draw.choice(GAPS) for _ in range(draw.randrange(8))]
        if not (may_be_empty and draw.random() < 0.1):
            words.append(f"w{draw.randrange(10**6)}")
        edges = ["", ""] if "trimming" in liberties else draw.choices(EDGES, k=2)
        return edges[0] + "".join(words).strip() + edges[1]

    roles = ["system"] * draw.randrange(2) + ["user", "assistant"] * draw.randrange(7) + ["user"]
    is_usual = draw.random() < 0.75
    if not is_usual:
        roles.insert(draw.randrange(len(roles)), draw.choice(["system", "user", "assistant"]))
    messages = []
    for role in roles:
        content = text(is_usual and (role != "system" or "empty" not in liberties))
        if role == "assistant" and "thoughts" not in liberties and draw.random() < 0.3:
            content = f"<think>\n{text(False)}\n</think>\n\n{text(False)}"
        messages.append({"role": role, "content": content})
    chat = {"messages": messages, "is_usual": is_usual}
    return chat | draw.choice([{}, {"thinking": True}, {"thinking": False}])


def thimble_prompts(folder, chats):
    """The format's name, a list of ids or an error for each chat, and what the import said."""
    (folder / "chats.json").write_text(json.dumps({"chats": chats}))
    command = [BIN / "render_chats", folder, folder / "chats.json"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    name, *prompts = map(json.loads, done.stdout.splitlines() or ["null"])
    assert done.returncode == (1 if name is None else 0), done.stderr
    return name, prompts, done.stderr.strip()


@dataclass
class Comparison:
    name: str | None  # of the format; None if the template is refused
    said: str
    equal: int = 0
    refused: list[str] = field(default_factory=list)  # Thimble's errors, for chats that Jinja takes
    different: list[tuple[str, str]] = field(default_factory=list)  # Jinja's text and Thimble's

    def add(self, text, ours, tokenizer):
        """Counts one chat, given Jinja's text and Thimble's ids or error."""
        if isinstance(ours, str):
            self.refused.append(ours)
        elif ours == tokenizer.encode(text, add_special_tokens=False).ids:
            self.equal += 1
        else:
            self.different.append((text, tokenizer.decode(ours, skip_special_tokens=False)))


def compare(folder, source, count, seed=0):
    name, _, said = thimble_prompts(with_template(folder, source), [])
    outcome = Comparison(name, said)
    if name is None:
        return outcome
    draw = random.Random(seed)
    liberties = {key for key, words in LIBERTIES.items() if words in said}
    chats = [random_chat(draw, liberties) for _ in range(count)]
    template, tokenizer = compiled(source), Tokenizer.from_file(str(folder / "tokenizer.json"))
    for chat, ours in zip(chats, thimble_prompts(folder, chats)[1], strict=True):
        text = jinja_text(template, chat)
        # A template that leaves out a message, or moves it, does not really take the chat.
        answers = [message["content"].split("</think>")[-1] for message in chat["messages"]]
        pattern = ".*".join(re.findall(r"w\d+", " ".join(answers)))
        if text is None or not (chat["is_usual"] or re.search(pattern, text, re.S)):
            continue
        outcome.add(text, ours, tokenizer)
    return outcome


def main():
    for path in map(Path, sys.argv[1:]):
        with tempfile.TemporaryDirectory() as scratch:
            found = compare(Path(scratch) / "model", path.read_bytes().decode(), 300)
        counts = f"{found.equal} equal, {len(found.different)} not, {len(found.refused)} refused"
        print(f"{path.name}: {f'{found.name}, {counts}' if found.name else 'REFUSED'}")
        for line in (*found.said.splitlines(), *set(found.refused)):
            print("   ", line)
        if found.different:
            theirs, ours = min(found.different, key=lambda texts: len(texts[0]))
            print(f"    Jinja:   {theirs[-400:]!r}\n    Thimble: {ours[-400:]!r}")


if __name__ == "__main__":
    main()
