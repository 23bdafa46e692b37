"""Compares Thimble's prompts with Jinja's, on seeded random chats with tools, calls and results.

Usage: tool_templates.py TEMPLATE_OR_MODEL_FOLDER...

A template is given to a tiny model, as in templates.py. A folder brings its own tokenizer.
"""

import json
import random
import re
import sys
import tempfile
from pathlib import Path

import jinja2
from templates import BOS, EOS, Comparison, compiled, thimble_prompts, with_template
from tokenizers import Tokenizer

TEXTS = [
    "on",
    "the hall",
    "naïve 日本",
    'say "hi"',
    "it's",
    "a<b & c",
    "1\n2",
    "C:\\x",
    "42",
    "{x}",
]
KEYS = ["room", "Level", "when", "a_b", "zone", "on", "item"]
NAMES = ["set_light", "set", "get-time", "home.lock", "HassTurnOn"]
# The calls of a template that prints none are given to it as its publisher spells them.
SPELLINGS = {
    "<tool_call>": lambda calls: "\n".join(
        f"<tool_call>\n{json.dumps(call, ensure_ascii=False)}\n</tool_call>" for call in calls
    ),
    "List of tools": lambda calls: (
        f"<|tool_call_start|>[{', '.join(map(python_call, calls))}]<|tool_call_end|>"
    ),
}


def python_call(call):
    def spelt(value):
        return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)

    arguments = ", ".join(f"{key}={spelt(value)}" for key, value in call["arguments"].items())
    return f"{call['name']}({arguments})"


def random_value(draw, depth=0):
    kind = draw.randrange(7 if depth < 2 else 5)
    if kind == 5:
        return [random_value(draw, depth + 1) for _ in range(draw.randrange(3))]
    if kind == 6:
        return random_arguments(draw, depth + 1)
    scalars = [draw.randrange(-9, 500), draw.choice([True, False, None, 2.5])]
    return draw.choice(TEXTS) if kind < 3 else scalars[kind - 3]


def random_arguments(draw, depth=0):
    return {key: random_value(draw, depth) for key in draw.sample(KEYS, draw.randrange(4))}


def random_schema(draw, depth=0):
    kinds = [
        {"type": "string"},
        {"type": "string", "enum": draw.sample(TEXTS, 2)},
        {"type": "string", "format": "date", "title": "When"},
        {"type": "integer", "minimum": 0, "maximum": 100},
        {"type": "number", "default": 0.5},
        {"type": "boolean", "default": False},
        {"type": ["string", "null"]},
        {"anyOf": [{"type": "integer"}, {"type": "null"}], "default": None},
        {"type": "object", "additionalProperties": {"type": "string"}},
    ]
    if depth < 2:
        kinds += [{"type": "array", "items": random_schema(draw, depth + 1)}]
        kinds += [random_parameters(draw, depth + 1)]
    described = {"description": draw.choice(TEXTS)} if draw.random() < 0.7 else {}
    return draw.choice(kinds) | described


def random_parameters(draw, depth=0):
    keys = draw.sample(KEYS, draw.randrange(4))
    required = {"required": keys[: draw.randrange(1, 3)]} if keys and draw.random() < 0.7 else {}
    properties = {key: random_schema(draw, depth) for key in keys}
    return {"type": "object", "properties": properties} | required


def random_chat(draw, can):
    """As OpenAI's API has it. `can` names what the template has been seen to print."""

    def word():
        return f"{draw.choice(TEXTS)} w{draw.randrange(10**6)}"

    functions = [
        {"name": name, "description": word(), "parameters": random_parameters(draw)}
        for name in draw.sample(NAMES, draw.randrange(1, 4))
    ]
    messages = [{"role": "system", "content": word()} for _ in range(draw.randrange(2))]
    for turns_left in reversed(range(draw.randrange(1, 4))):
        messages.append({"role": "user", "content": word()})
        for _ in range(draw.randrange(3)):
            calls = [
                {"name": draw.choice(functions)["name"], "arguments": random_arguments(draw)}
                for _ in range(draw.randrange(1, 4 if "several" in can else 2))
            ]
            ids = [f"call{draw.randrange(10**5):05}" for _ in calls]
            reply = {"role": "assistant", "content": ""}
            reply["tool_calls"] = [
                {"id": id, "type": "function", "function": call}
                for id, call in zip(ids, calls, strict=True)
            ]
            if "text" in can and draw.random() < 0.3:
                reply["content"] = word()
            if "thought" in can and draw.random() < 0.3:
                reply["reasoning_content"] = word()
            messages.append(reply)
            for id, call in zip(ids, calls, strict=True):
                result = draw.choice([word(), json.dumps(random_arguments(draw))])
                messages.append(
                    {"role": "tool", "content": result, "tool_call_id": id, "name": call["name"]}
                )
        if turns_left:
            messages.append({"role": "assistant", "content": word()})
    thinking = draw.choice([{}, {"thinking": True}, {"thinking": False}])
    return {"functions": functions, "messages": messages} | thinking


def for_thimble(chat, thought_markers):
    start, end = thought_markers
    messages = []
    for message in chat["messages"]:
        text = message["content"]
        if "reasoning_content" in message:
            text = f"{start}\n{message['reasoning_content']}\n{end}\n\n{text}"
        if text or "tool_calls" not in message:
            messages.append({"role": message["role"], "content": text})
        for call in message.get("tool_calls", []):
            messages.append({"role": "call", "content": json.dumps(call["function"])})
    tools = [f | {"parameters": json.dumps(f["parameters"], indent=1)} for f in chat["functions"]]
    return chat | {"messages": messages, "tools": tools}


class Template:
    def __init__(self, source, bos=BOS, eos=EOS):
        self.source, self.tokens = source, {"bos_token": bos, "eos_token": eos}
        self.compiled = compiled(source)
        self.spelling = None
        call = {"id": "call00000", "function": {"name": "Qz", "arguments": {}}}
        if "Qz" not in self.after(tool_calls=[call], results=0):
            self.spelling = next((s for key, s in SPELLINGS.items() if key in source), None)
        self.can = {
            name
            for name, text in {
                "several": self.after(tool_calls=[call, call]),
                "text": self.after(tool_calls=[call], content="Said").split("Result")[0],
                "thought": self.after(tool_calls=[call], reasoning_content="Said"),
            }.items()
            if ("Qz" if name == "several" else "Said") in text
        }
        if self.spelling:
            self.can = {"several"}

    def after(self, results=1, **reply):
        messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": ""} | reply]
        messages += [{"role": "tool", "content": "Result", "name": "f"}] * results
        return self.render({"functions": [], "messages": messages}) or ""

    def render(self, chat):
        """None if the template refuses the chat."""
        messages = chat["messages"]
        if self.spelling:
            messages = [
                {"role": "assistant", "content": self.spelling([c["function"] for c in calls])}
                if (calls := message.get("tool_calls"))
                else message
                for message in messages
            ]
        tools = [{"type": "function", "function": f} for f in chat["functions"]]
        thinking = chat.get("thinking", False)
        try:
            return self.compiled.render(
                messages=messages,
                tools=tools or None,
                add_generation_prompt=True,
                enable_thinking=thinking,
                **self.tokens,
            )
        except (jinja2.TemplateError, TypeError):
            return None


def compare(folder, template, count, seed=0):
    """With tools, a model thinks only if it is asked to, so the template is told the same."""
    markers = ("<think>", "</think>")
    if "<channel|>" in template.source:
        markers = ("<|channel>thought", "<channel|>")
    draw = random.Random(seed)
    chats = [random_chat(draw, template.can) for _ in range(count)]
    name, prompts, said = thimble_prompts(folder, [for_thimble(chat, markers) for chat in chats])
    outcome = Comparison(name, said)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    for chat, ours in zip(chats, prompts, strict=name is not None):
        if (text := template.render(chat)) is None:
            continue
        outcome.add(text, ours, tokenizer)
    return outcome


def model_with(folder, source):
    """Its tokenizer has the markers of calls too, which a template that prints none lacks."""
    added = re.findall(r"</?tool_(?:call|response)>", source)
    unprinted = "<|tool_call_start|><|tool_call_end|>" if "List of tools" in source else ""
    with_template(folder, source + unprinted, added)
    (folder / "chat_template.jinja").write_text(source)
    return folder


def main():
    for path in map(Path, sys.argv[1:]):
        with tempfile.TemporaryDirectory() as scratch:
            if path.is_dir():
                config = json.loads((path / "tokenizer_config.json").read_text())
                source = (path / "chat_template.jinja").read_text()
                template = Template(source, config["bos_token"] or "", config["eos_token"])
                found = compare(path, template, 300)
            else:
                source = path.read_text()
                found = compare(model_with(Path(scratch) / "model", source), Template(source), 300)
        print(
            f"{path}: {found.equal} equal, {len(found.different)} not, {len(found.refused)} refused"
        )
        for line in (*found.said.splitlines(), *set(found.refused)):
            print("   ", line)
        if found.different:
            theirs, ours = min(found.different, key=lambda texts: len(texts[0]))
            at = next((i for i, (a, b) in enumerate(zip(theirs, ours, strict=False)) if a != b), 0)
            part = slice(max(at - 100, 0), at + 100)
            print(f"    Jinja:   {theirs[part]!r}\n    Thimble: {ours[part]!r}")


if __name__ == "__main__":
    main()
