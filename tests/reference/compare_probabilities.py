"""Compare a packed model's logprobs and choices with those of transformers, in float32.

It needs torch and transformers, so it is run by hand.
"""

import argparse
import json
import subprocess
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

THIMBLE = Path(__file__).parents[2] / "build" / "bin" / "thimble"
QUESTIONS = {
    "Is the sun a star? Answer Yes or No.": ["Yes", "No", "Yes, it is."],
    "Which is a fruit: apple, chair or river? Answer in one word.": ["Apple", "Chair", "River"],
    "What is the capital of France?": ["Paris", "Paris.", "The capital of France is Paris."],
    "Is 'I hated it' positive or negative? Answer in one word.": ["Positive", "Negative"],
    "What is 7 + 5? Answer with the number only.": ["1", "12", "13", "120"],
    "Would you like some tea?": ["Yes", "Yes, please.", "No, thank you."],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="a Hugging Face folder or name")
    parser.add_argument("packed", type=Path)
    parser.add_argument("--kv-quant", default="auto")
    args = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(args.source)
    model = AutoModelForCausalLM.from_pretrained(args.source, dtype=torch.float32)

    def ours(question: str, *flags: str) -> Any:
        command = [THIMBLE, "run", args.packed, "--kv-quant", args.kv_quant, "--json"]
        return json.loads(subprocess.check_output([*command, "-p", question, *flags]))

    def theirs(prompt: list[int], reply: list[int]) -> torch.Tensor:
        with torch.no_grad():
            rows = model(torch.tensor([prompt + reply])).logits[0, len(prompt) - 1 : -1]
        return rows.double().log_softmax(-1)[range(len(reply)), reply]

    choice_errors: list[float] = []
    token_errors: list[float] = []
    for question, choices in QUESTIONS.items():
        chat = [{"role": "user", "content": question}]
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)
        replies = [[*tokenizer.encode(text), tokenizer.eos_token_id] for text in choices]
        expected = torch.stack([theirs(prompt, reply).sum() for reply in replies]).softmax(0)
        found = ours(question, *(f"--choice={text}" for text in choices))["choice_probabilities"]
        choice_errors += [abs(found[text] - float(expected[i])) for i, text in enumerate(choices)]

        reply = ours(question, "--logprobs", "--seed", "1", "-n", "30")
        logprobs = torch.tensor([entry["logprob"] for entry in reply["logprobs"]])
        token_errors += (logprobs - theirs(prompt, reply["tokens"])).abs().tolist()

    for name, errors in (("choices' probabilities", choice_errors), ("logprobs", token_errors)):
        mean = sum(errors) / len(errors)
        print(f"{len(errors)} {name}: mean difference {mean:.2g}, largest {max(errors):.2g}")


if __name__ == "__main__":
    main()
