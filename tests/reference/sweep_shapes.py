"""Compare seeded models of many head sizes and widths with transformers' float32 run of them.

Each is packed at f16. It prints the mean KL divergence with an f16 cache and with compressed ones,
and the f16 cache's bytes over what the model's own keys and values take. It needs torch and
transformers, so it is run by hand.
"""

import argparse
import json
import random
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

THIMBLE = Path(__file__).parents[2] / "build" / "bin" / "thimble"
TOKENIZER = Path(__file__).parents[1] / "fixtures" / "qwen2" / "tokenizer.json"
TEXT = (Path(__file__).parents[1] / "fixtures" / "prose.txt").read_text()[:900]
CONTEXT = 1024
SETTINGS = ("f16", "tq8", "tq5", "auto")
MOST_F16_KL = 1e-5
FAMILIES: dict[str, dict[str, Any]] = {
    "llama": {"attention_bias": True},
    "qwen2": {},
    "qwen3": {},
    "gemma3_text": {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 40},
    "granite": {"attention_multiplier": 0.2},
    "gemma4_text": {
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "num_hidden_layers": 4,
        "num_kv_shared_layers": 2,
        "sliding_window": 40,
        "global_head_dim": 48,
        "hidden_size_per_layer_input": 0,
    },
    "qwen3_5_text": {
        "layer_types": ["linear_attention", "full_attention"],
        "hidden_size": 64,
        "partial_rotary_factor": 0.5,
        "linear_num_key_heads": 1,
        "linear_num_value_heads": 2,
        "linear_key_head_dim": 32,
        "linear_value_head_dim": 32,
    },
}


def draw_settings(head_size: int, rng: random.Random) -> dict[str, Any]:
    family = rng.choice(list(FAMILIES)) if head_size % 4 == 0 else "llama"
    kv_heads = rng.choice([1, 2, 3, 4, 6, 8])
    return {
        "model_type": family,
        "head_dim": head_size,
        "num_key_value_heads": kv_heads,
        "num_attention_heads": kv_heads * rng.randint(1, 3),
        "hidden_size": 0,
        "intermediate_size": rng.randint(1, 200),
        "num_hidden_layers": 2,
        "vocab_size": 500,
        "max_position_embeddings": CONTEXT,
        **FAMILIES[family],
    }


def make_model(settings: dict[str, Any], rng: random.Random, folder: Path) -> Any:
    heads = settings["num_attention_heads"]
    settings["hidden_size"] = settings["hidden_size"] or heads * (rng.randint(40, 100) // heads)
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(**settings)
    )
    from_zero = settings["model_type"] in ("gemma3_text", "qwen3_5_text")
    for key, weight in model.named_parameters():
        weight.normal_(float("norm" in key and not from_zero), 0.12 if weight.dim() == 2 else 0.3)
        if settings["model_type"] == "gemma4_text" and "q_norm" in key:
            weight /= len(weight) ** 0.5  # nothing else scales its scores
    model.half().float().save_pretrained(folder)
    (folder / "tokenizer.json").write_bytes(TOKENIZER.read_bytes())
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def thimble(*args: object) -> Any:
    done = subprocess.run([THIMBLE, *map(str, args), "--json"], capture_output=True, check=False)
    if done.returncode != 0:
        raise SystemExit(done.stderr.decode())
    return json.loads(done.stdout)


def compare(settings: dict[str, Any], rng: random.Random, folder: Path) -> float:
    model = make_model(settings, rng, folder)
    packed = folder / "packed.thimble"
    thimble("pack", folder, "--weights", "f16", "-o", packed)
    tokens = thimble("tokenize", packed, "-p", TEXT)["tokens"]
    theirs = model(torch.tensor([tokens])).logits[0].double().log_softmax(-1)
    kls = {}
    for kv in SETTINGS:
        logits = folder / f"{kv}.npy"
        thimble("run", packed, "--raw", "-n", 0, "--kv-quant", kv, "--logits", logits, "-p", TEXT)
        ours = torch.from_numpy(np.load(logits)).double().log_softmax(-1)
        kls[kv] = float((theirs.exp() * (theirs - ours)).sum(-1).mean())
    full_layers = 1 if "layer_types" in settings else 2
    channels = settings["num_key_value_heads"] * settings.get(
        "global_head_dim", settings["head_dim"]
    )
    values = 2 * full_layers * channels * CONTEXT
    held = thimble("plan", packed, "--kv-quant", "f16")["kv_bytes"]
    print(
        "{model_type:13} {num_attention_heads:2}/{num_key_value_heads} heads of {head_dim:3},"
        " hidden {hidden_size:3}, feed-forward {intermediate_size:3}:".format(**settings),
        *(f"{kv} {kl:.1e}" for kv, kl in kls.items()),
        f"bytes {held / (2 * values):.2f}",
        flush=True,
    )
    return kls["f16"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("sizes", type=int, nargs="*", default=[2, 6, *range(4, 101, 4), 120, 160])
    args = parser.parse_args()
    torch.set_grad_enabled(False)
    torch.manual_seed(args.seed)
    transformers.logging.disable_progress_bar()
    rng = random.Random(args.seed)
    worst = 0.0
    for size in args.sizes:
        with tempfile.TemporaryDirectory() as folder:
            worst = max(worst, compare(draw_settings(size, rng), rng, Path(folder)))
    if worst > MOST_F16_KL:
        raise SystemExit(f"a KL with an f16 cache is {worst:.1e}")


if __name__ == "__main__":
    main()
