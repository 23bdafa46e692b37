"""Each family's tools: prompts beside Jinja's, and calls as a stock client gets them."""

import json
import random

import openai
import pytest
from command import FIXTURES, thimble
from models import scripted
from server import Server, user
from templates import thimble_prompts
from tokenizers import Tokenizer
from tool_templates import Template, compare, model_with

TEMPLATES = sorted((FIXTURES / "tool_templates").iterdir())
each_template = pytest.mark.parametrize("path", TEMPLATES, ids=lambda path: path.stem)

LIGHT = {
    "type": "object",
    "properties": {
        "at": {"type": "array", "items": {"type": "integer"}},
        "code": {"type": "string"},
        "on": {"type": "boolean"},
        "room": {"type": "string"},
    },
}
FUNCTIONS = [
    {"name": "set_light", "description": "Sets", "parameters": LIGHT},
    {"name": "clock", "description": "Tells", "parameters": {"type": "object", "properties": {}}},
]
TOOLS = [{"type": "function", "function": function} for function in FUNCTIONS]
CALLS = [
    {"name": "set_light", "arguments": {"at": [7, 30], "code": "42", "on": True, "room": 'é<"b">'}},
    {"name": "clock", "arguments": {}},
]
DECLARED = {"tools": [{"name": "clock"}], "messages": user("Hello")}


@each_template
def test_tools_calls_and_results_give_jinjas_ids(tmp_path, path):
    template = Template(path.read_text())
    found = compare(model_with(tmp_path / "model", template.source), template, 100)
    assert (found.equal, found.different, found.refused) == (100, [], [])
    assert "tools" not in found.said


def test_the_random_chats_have_all_that_a_template_can_print():
    can = {path.stem: Template(path.read_text()).can for path in TEMPLATES}
    assert can["json"] == can["xml"] == {"several", "text", "thought"}
    assert can["llama"] == set()


def spelt_calls(template, calls):
    """As the template prints a past reply with these calls, from its first call on."""
    reply = {"role": "assistant", "content": "", "tool_calls": [{"function": c} for c in calls]}
    result = {"role": "tool", "content": "", "name": "f"}
    after = [*user("Hello"), reply, result, {"role": "assistant", "content": "A"}, *user("B")]
    text = template.render({"functions": [], "messages": after}).partition("Hello")[2]
    text = text.split("\n\n", 1)[1] if "<|eot_id|>" in text else text.split("\n", 2)[2]
    for end in ("<|im_end|>", "<|eot_id|>", "<start_function_response>"):
        text = text.partition(end)[0]
    return text


def cut_up(text, markers, draw):
    """Into pieces that end anywhere, but for markers, which are whole."""
    pieces = []
    while text:
        starts = [at for marker in markers if (at := text.find(marker)) >= 0]
        size = min([draw.randrange(6, 13), *starts])
        size = size or len(next(marker for marker in markers if text.startswith(marker)))
        pieces.append(text[:size])
        text = text[size:]
    return pieces


@each_template
def test_a_scripted_models_calls_parse_the_same_whole_and_streamed(tmp_path, path):
    template = Template(path.read_text())
    calls = CALLS if "several" in template.can else CALLS[:1]
    said = "" if path.stem == "llama" else "One moment."
    script = said + spelt_calls(template, calls)
    markers = ["<escape>", "<start_function_call>", "<end_function_call>"]
    markers += ["<|tool_call_start|>", "<|tool_call_end|>"]
    # No real token reaches from one call's arguments past the next one's name, and none may.
    pieces = cut_up(script, [*markers, "clock"], random.Random(1))
    model = scripted(tmp_path / "model", pieces, template.source + "{#" + "".join(markers) + "#}")
    with Server(model, "-c", 4096) as server:
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused")
        asked = {"model": "m", "messages": user("Hello"), "tools": TOOLS, "temperature": 0}
        asked["frequency_penalty"] = 2
        whole = client.chat.completions.create(**asked).choices[0]
        with client.chat.completions.stream(**asked) as stream:
            streamed = stream.get_final_completion().choices[0]
    for choice in (whole, streamed):
        made = [call.function for call in choice.message.tool_calls]
        assert [{"name": f.name, "arguments": json.loads(f.arguments)} for f in made] == calls
        assert (choice.message.content or "", choice.finish_reason) == (said, "tool_calls")


def declared_text(folder):
    """The prompt of a chat with one tool, or its error, and what the import said."""
    _, (prompt,), said = thimble_prompts(folder, [DECLARED])
    if isinstance(prompt, list):
        prompt = Tokenizer.from_file(str(folder / "tokenizer.json")).decode(prompt, False)
    return prompt, said


def test_a_template_that_does_something_else_with_tools_takes_none(tmp_path):
    source = (FIXTURES / "tool_templates/xml.jinja").read_text()
    counting = source.replace("'\\nThat is all.'", "'\\nThat is ' ~ tools | length")
    prompt, said = declared_text(model_with(tmp_path / "model", counting))
    assert "tools are not recognised, so the model takes none" in said
    assert "tools are not supported" in prompt


def test_chatml_with_no_tools_of_its_own_gets_qwens_and_smollm2_its_publishers(tmp_path):
    source = (FIXTURES / "templates/chatml.jinja").read_text()
    clock = '{"name": "clock", "parameters": {"type": "object", "properties": {}}}'
    clock = f'{{"type": "function", "function": {clock}}}'
    prompt, _ = declared_text(model_with(tmp_path / "plain", source))
    assert prompt.startswith("<|im_start|>system\nBe brief.\n\n# Tools\n\nYou may call")
    assert f"<tools>\n{clock}\n</tools>" in prompt
    source = source.replace("Be brief.", "You are a helpful AI assistant named SmolLM")
    prompt, _ = declared_text(model_with(tmp_path / "smol", source))
    assert prompt.startswith("<|im_start|>system\nYou are an expert in composing functions.")
    assert f"<tools>[{clock}]</tools>" in prompt


def test_a_model_of_the_first_release_keeps_its_tools():
    with Server(FIXTURES / "releases/0.1.0/llama.thimble", "-c", 1024) as server:
        reply = server.chat(tools=TOOLS[1:], tool_choice="required", max_tokens=200)
    call = reply["choices"][0]["message"]["tool_calls"][0]["function"]
    assert call == {"name": "clock", "arguments": "{}"}


def test_a_smaller_vocabulary_keeps_the_markers_of_calls(tmp_path):
    folder = model_with(tmp_path / "model", (FIXTURES / "tool_templates/python.jinja").read_text())
    thimble("pack", folder, "-o", tmp_path / "small.thimble", "--vocabulary", 400)
    with Server(tmp_path / "small.thimble", "-c", 1024) as server:
        reply = server.chat(tools=TOOLS[1:], tool_choice="required", max_tokens=200)
    assert reply["choices"][0]["message"]["tool_calls"][0]["function"]["name"] == "clock"
