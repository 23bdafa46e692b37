"""Linux programs on emulated processors. An instruction that one lacks would be a SIGILL."""

import functools
import json
from dataclasses import dataclass, field

import pytest
from command import BIN, FIXTURES, ROOT, result
from devices import FAMILIES, run


@dataclass
class Processor:
    architecture: str
    model: str
    backends: str
    environment: dict = field(default_factory=dict)

    def run(self, program, *args):
        triple, folder = {
            "aarch64": ("aarch64-linux-gnu", ROOT / "build-aarch64-linux" / "bin"),
            "arm": ("arm-linux-gnueabihf", ROOT / "build-armv7-linux" / "bin"),
            "riscv64": ("riscv64-linux-gnu", ROOT / "build-riscv64-linux" / "bin"),
            "x86_64": (None, BIN),
        }[self.architecture]
        libraries = ("-L", f"/usr/{triple}") if triple else ()
        emulator = (f"qemu-{self.architecture}", "-cpu", self.model, *libraries)
        environment = {**self.environment, "THIMBLE_TEST_BACKENDS": self.backends}
        return run(*emulator, folder / program, *args, env=environment)

    @property
    def default_backend(self):
        return self.backends.split()[-1].partition("-")[0]


WITH_SDOT = "scalar neon-plain neon-sdot"
VECTOR = {
    "cortex-a53": Processor("aarch64", "cortex-a53", "scalar neon-plain"),
    "cortex-a76": Processor("aarch64", "cortex-a76", WITH_SDOT),
    "aarch64-with-i8mm": Processor("aarch64", "max,sve=off,pauth=off", WITH_SDOT + " neon-i8mm"),
    "cortex-a7": Processor("arm", "cortex-a7", "scalar portable neon-plain"),
    "aarch32-with-sdot": Processor(
        "arm", "max", "scalar portable neon-plain neon-sdot", {"THIMBLE_TEST_CLAIM_SDOT": 1}
    ),
    "nehalem": Processor("x86_64", "Nehalem", "scalar portable ssse3"),
}
# The Conroe has no SSE4, like the first Atoms.
BARE = {
    "conroe": Processor("x86_64", "Conroe", "scalar portable ssse3"),
    "x86-without-ssse3": Processor("x86_64", "qemu64", "scalar portable"),
    "arm-without-neon": Processor("arm", "cortex-a7,neon=off", "scalar portable"),
    "riscv64": Processor("riscv64", "rv64", "scalar portable"),
}
ALL = VECTOR | BARE

PROSE = (FIXTURES / "prose.txt").read_text()
# Between them, every KV width on both sides and each kind of weight that `pack` makes.
SETTINGS = [("q8", "auto"), ("q4", "k2v3"), ("f16", "k3v2"), ("q8", "k5v6"), ("q4", "k6v5")]
SETTINGS += [("q8", "tq4"), ("q4", "tq8"), ("q8", "f16")]


@functools.cache
def on_host(model, kv, tokens, prompt):
    flags = ("-c", 384, "-t", 2, "--kv-quant", kv)
    sampling = ("--temp", 0.9, "--seed", 7, "--ignore-end", "-n", tokens)
    reply = result("run", model, "--raw", "-p", prompt, *flags, *sampling)
    assert len(reply["tokens"]) == tokens
    return {
        "tokens": reply["tokens"],
        "logits_hash": reply["logits_hash"],
        "arena_bytes": result("plan", model, *flags)["arena_bytes"],
    }


def check_generation(processor, *case):
    """`generate` cancels a request first, and its plan is made on the target."""
    found = json.loads(processor.run("generate", *case))
    assert found == {**on_host(*case), "backend": processor.default_backend}


@pytest.mark.parametrize("name", ALL)
def test_the_kernels_equal_scalar_and_the_right_ones_are_chosen(name):
    assert "0 failed | 0 skipped" in ALL[name].run("kernel_tests")
    if ALL[name].architecture == "x86_64" and ALL[name].backends.endswith("ssse3"):
        assert "SUCCESS" in ALL[name].run("backends_tests")


@pytest.mark.parametrize("name", ALL)
def test_every_family_generates_the_hosts_bits(name, packed):
    for family in FAMILIES:
        check_generation(ALL[name], packed(family), "auto", 12, PROSE[:90])


@pytest.mark.parametrize("name", VECTOR)
def test_every_width_generates_the_hosts_bits(name, packed):
    for weights, kv in SETTINGS:
        check_generation(VECTOR[name], packed("llama", weights), kv, 12, PROSE[:60])


@pytest.mark.parametrize("name", VECTOR)
def test_a_generation_across_two_segments_has_the_hosts_bits(name, packed):
    prompt = PROSE[:330]
    length = len(result("tokenize", packed(), "-p", prompt)["tokens"])
    assert 150 < length < 256
    check_generation(VECTOR[name], packed(), "auto", 270 - length, prompt)


@pytest.mark.parametrize("name", ALL)
def test_an_embedding_and_a_search_have_the_hosts_plans_and_bits(
    name, searchable, hosts_search_bits
):
    assert ALL[name].run("search_bits", *searchable) == hosts_search_bits


def test_the_same_command_runs_on_an_x86_without_avx(packed):
    ask = ("run", packed(), "-p", "Hello", "--temp", 0, "-n", 8)
    emulated, native = json.loads(VECTOR["nehalem"].run("thimble", *ask, "--json")), result(*ask)
    assert emulated["backend"] == "ssse3"
    assert (emulated["text"], emulated["logits_hash"]) == (native["text"], native["logits_hash"])


@pytest.mark.long
@pytest.mark.parametrize("name", VECTOR)
def test_the_real_model_generates_the_hosts_bits(name, real):
    check_generation(VECTOR[name], real, "auto", 6, "The capital of France is")
