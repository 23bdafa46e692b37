#!/usr/bin/env python3
"""Writes a GGUF file with a published model's shape and random weights, for timing engines.

The layers are Q4_0, and the embedding, which is also the output matrix, is Q8_0. The file has no
vocabulary. It needs numpy and gguf.
"""

import argparse
from dataclasses import dataclass

import gguf
import numpy as np

Type = gguf.GGMLQuantizationType


@dataclass(frozen=True)
class Shape:
    architecture: str
    layers: int
    hidden: int
    heads: int
    kv_heads: int
    head_size: int
    ffn: int
    vocabulary: int


SHAPES = {
    "smollm2-135m": Shape("llama", 30, 576, 9, 3, 64, 1536, 49152),
    "qwen3-0.6b": Shape("qwen3", 28, 1024, 16, 8, 128, 3072, 151936),
    "gemma3-270m": Shape("gemma3", 18, 640, 4, 1, 256, 2048, 262144),
    "qwen3.5-0.8b": Shape("qwen35", 24, 1024, 8, 2, 256, 3584, 248320),
}
GEMMA_WINDOW = 512
# In Qwen3.5 every fourth layer attends, and the others are DeltaNets of these sizes.
ATTENTION_INTERVAL = 4
DELTA_HEADS = 16
DELTA_HEAD_SIZE = 128
DELTA_TAPS = 4


class Writer:
    def __init__(self, shape: Shape, path: str) -> None:
        self.shape = shape
        self.file = gguf.GGUFWriter(path, shape.architecture)
        self.random = np.random.default_rng(1)

    def add_matrix(self, name: str, rows: int, columns: int, kind: Type = Type.Q4_0) -> None:
        """Any bytes are valid codes, so only each block's scale has to be set."""
        size, block_bytes = gguf.GGML_QUANT_SIZES[kind]
        blocks = self.random.integers(0, 256, (rows, columns // size, block_bytes), np.uint8)
        scales = blocks.view(np.float16)[:, :, 0]
        # Q4_0's levels do not average 0. Random signs keep that from adding up.
        step = 4e-3 if kind == Type.Q4_0 else 3e-4
        scales[:] = self.random.choice([-1, 1], scales.shape) * step
        self.file.add_tensor(f"{name}.weight", blocks.reshape(rows, -1), raw_dtype=kind)

    def add_floats(self, name: str, value: float, *sizes: int) -> None:
        self.file.add_tensor(name, np.full(sizes, value, np.float32))

    def add_sizes(self) -> None:
        shape, file = self.shape, self.file
        file.add_tokenizer_model("no_vocab")
        file.add_vocab_size(shape.vocabulary)
        file.add_block_count(shape.layers)
        file.add_embedding_length(shape.hidden)
        file.add_feed_forward_length(shape.ffn)
        file.add_head_count(shape.heads)
        file.add_head_count_kv(shape.kv_heads)
        file.add_key_length(shape.head_size)
        file.add_value_length(shape.head_size)
        file.add_context_length(32768)
        file.add_layer_norm_rms_eps(1e-6)
        file.add_rope_freq_base(1e6)
        if shape.architecture == "gemma3":
            file.add_sliding_window(GEMMA_WINDOW)
        if shape.architecture == "qwen35":
            file.add_rope_dimension_count(shape.head_size // 4)
            file.add_array("qwen35.rope.dimension_sections", [11, 11, 10, 0])
            file.add_uint32("qwen35.full_attention_interval", ATTENTION_INTERVAL)
            file.add_ssm_conv_kernel(DELTA_TAPS)
            file.add_ssm_state_size(DELTA_HEAD_SIZE)
            file.add_ssm_group_count(DELTA_HEADS)
            file.add_ssm_time_step_rank(DELTA_HEADS)
            file.add_ssm_inner_size(DELTA_HEADS * DELTA_HEAD_SIZE)

    def add_attention(self, prefix: str) -> None:
        shape = self.shape
        queries = shape.heads * shape.head_size
        gates = queries if shape.architecture == "qwen35" else 0
        self.add_matrix(f"{prefix}.attn_q", queries + gates, shape.hidden)
        for side in "kv":
            self.add_matrix(f"{prefix}.attn_{side}", shape.kv_heads * shape.head_size, shape.hidden)
        self.add_matrix(f"{prefix}.attn_output", shape.hidden, queries)
        if shape.architecture != "llama":
            for side in "qk":
                self.add_floats(f"{prefix}.attn_{side}_norm.weight", 1, shape.head_size)

    def add_delta_net(self, prefix: str) -> None:
        hidden, inner = self.shape.hidden, DELTA_HEADS * DELTA_HEAD_SIZE
        for name, rows in (("attn_qkv", 3 * inner), ("attn_gate", inner)):
            self.add_matrix(f"{prefix}.{name}", rows, hidden)
        for name in ("ssm_alpha", "ssm_beta"):
            self.add_matrix(f"{prefix}.{name}", DELTA_HEADS, hidden)
        self.add_matrix(f"{prefix}.ssm_out", hidden, inner)
        self.add_floats(f"{prefix}.ssm_conv1d.weight", 0.25, 3 * inner, DELTA_TAPS)
        self.add_floats(f"{prefix}.ssm_a", -0.1, DELTA_HEADS)
        self.add_floats(f"{prefix}.ssm_dt.bias", 0, DELTA_HEADS)
        self.add_floats(f"{prefix}.ssm_norm.weight", 1, DELTA_HEAD_SIZE)

    def add_layer(self, index: int) -> None:
        shape, prefix = self.shape, f"blk.{index}"
        if shape.architecture == "qwen35" and (index + 1) % ATTENTION_INTERVAL != 0:
            self.add_delta_net(prefix)
        else:
            self.add_attention(prefix)
        self.add_matrix(f"{prefix}.ffn_gate", shape.ffn, shape.hidden)
        self.add_matrix(f"{prefix}.ffn_up", shape.ffn, shape.hidden)
        self.add_matrix(f"{prefix}.ffn_down", shape.hidden, shape.ffn)
        later_norms = {
            "gemma3": ["post_attention_norm", "ffn_norm", "post_ffw_norm"],
            "qwen35": ["post_attention_norm"],
        }
        for norm in ["attn_norm", *later_norms.get(shape.architecture, ["ffn_norm"])]:
            self.add_floats(f"{prefix}.{norm}.weight", 1, shape.hidden)

    def write(self) -> None:
        self.add_sizes()
        self.add_matrix("token_embd", self.shape.vocabulary, self.shape.hidden, Type.Q8_0)
        for index in range(self.shape.layers):
            self.add_layer(index)
        self.add_floats("output_norm.weight", 1, self.shape.hidden)
        self.file.write_header_to_file()
        self.file.write_kv_data_to_file()
        self.file.write_tensors_to_file()
        self.file.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("output", help="the .gguf file to write")
    arguments = parser.parse_args()
    Writer(SHAPES[arguments.shape], arguments.output).write()


if __name__ == "__main__":
    main()
