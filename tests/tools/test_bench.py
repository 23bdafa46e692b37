"""What the benchmarks report. How fast anything is, is never tested."""

import json
import subprocess
import sys

import pytest
from command import BIN, ROOT, result, thimble

# Stands in for a llama-bench: logs its flags, and prints a fixed speed for each KV type.
PEER = """#!{python}
import json, sys
with open(sys.argv[0] + ".log", "a") as log:
    print(*sys.argv[1:], file=log)
speed = {{"f16": 1.0, "q8_0": 4.0, "q4_0": 3.5}}[sys.argv[-1]]
print(json.dumps([{{"samples_ts": [speed]}}]))
"""


def run_peers(*args):
    script = [sys.executable, "-B", ROOT / "tools/dev/bench/peers.py", "--thimble", BIN / "thimble"]
    sizes = ["--decode-at", "0,40", "--prefill-of", "40", "--kv", "tq4", "--rounds", "2"]
    return subprocess.run([*script, *sizes, *args], capture_output=True, text=True, check=False)


def test_bench_reports_the_first_token_and_where_the_time_went(model):
    bench = result("bench", model, "-p", 8, "-n", 4, "-d", 40, "-r", 3)
    assert bench["decode_tps"] == sorted(bench["decode_samples"])[1]
    assert len(bench["prefill_samples"]) == 3
    assert bench["first_token_ms"] == pytest.approx(8000 / bench["prefill_tps"])
    for test in ("prefill", "decode"):
        parts = bench[f"{test}_ms_per_token"]
        assert {"project", "encode", "attend", "output", "sample"} <= parts.keys()
        whole = sum(1000 / rate for rate in bench[f"{test}_samples"]) / 3
        assert 0 < sum(parts.values()) <= whole
    out, _ = thimble("bench", model, "-p", 8, "-n", 0, "-r", 1)
    assert "attend" in out and "GB/s" not in out


def test_the_share_of_bandwidth_counts_the_weights_and_the_cache(model):
    def bytes_read(depth):
        bench = result("bench", model, "-p", 0, "-n", 1, "-d", depth, "-r", 1, "--kv-quant", "tq4")
        return bench["bandwidth_share"] * bench["bandwidth_bytes_per_second"] / bench["decode_tps"]

    plan = result("plan", model, "-c", 128, "--kv-quant", "tq4")
    assert bytes_read(128) - bytes_read(0) == pytest.approx(plan["kv_bytes"], abs=0.5)
    assert 0.5 * plan["weights_bytes"] < bytes_read(0) < plan["weights_bytes"]


def test_sessions_are_timed_together_and_share_one_reading_of_the_weights(model):
    def bytes_a_token(sessions):
        flags = ("-p", 8, "-n", 4, "-d", 8, "-r", 1, "--kv-quant", "tq2", "--sessions", sessions)
        bench = result("bench", model, *flags)
        assert bench["sessions"] == sessions
        return bench["bandwidth_share"] * bench["bandwidth_bytes_per_second"] / bench["decode_tps"]

    assert bytes_a_token(4) == pytest.approx(bytes_a_token(1) / 4, rel=0.05)


def test_drafts_are_timed_on_each_kind_of_request(model, tmp_path):
    paragraph = {"context": "The tide comes in twice a day.", "qas": [{"question": "How often?"}]}
    questions = tmp_path / "questions.json"
    questions.write_text(json.dumps({"data": [{"title": "Tides", "paragraphs": [paragraph]}]}))
    script = [sys.executable, "-B", ROOT / "tools/dev/bench/drafts.py", model, questions]
    out = subprocess.check_output([*script, "--thimble", BIN / "thimble", "-n", "40"], text=True)
    rows = [line.split("|")[1:-1] for line in out.splitlines()[2:]]
    assert len(rows) == 3
    assert all(0 < int(row[1]) <= 40 and float(row[2]) >= 1 for row in rows)


def test_peers_take_turns_on_the_same_file_and_threads(model, tmp_path):
    ik, llama, kept = tmp_path / "ik bench", tmp_path / "llama bench", tmp_path / "samples.json"
    for program in (ik, llama):
        program.write_text(PEER.format(python=sys.executable))
        program.chmod(0o755)
    done = run_peers(model, "--ik-llama-cpp", ik, "--llama-cpp", llama, "--samples", kept)
    assert done.returncode == 0, done.stderr
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in done.stdout.splitlines()]
    deep = {(row[1], row[2]): row[3:] for row in rows if row and row[0] == "decode at 40"}
    speed, _, count, ratio = deep["ik_llama.cpp", "q8_0 (best)"]
    assert (speed, count) == ("4.0", "2")
    assert float(ratio[:-1]) == pytest.approx(float(deep["Thimble", "tq4"][0]) / 4, abs=0.02)
    assert deep["llama.cpp", "q4_0"][2] == "2"
    assert ("llama.cpp", "f16") not in deep  # too far behind in the trial
    assert "trial, decode at 10: llama.cpp f16: 1.0" in done.stderr
    assert deep["ik_llama.cpp", "f16"][2] == "2"  # none of its types is left out
    assert len(json.loads(kept.read_text())) == sum(bool(row) for row in rows) - 2
    for program, depth_flag in ((ik, "-gp 40,32"), (llama, "-d 40")):
        calls = program.with_name(program.name + ".log").read_text().splitlines()
        assert all(f"-m {model} -t 2 -fa 1" in call for call in calls)
        assert any(depth_flag in call for call in calls)


def test_a_peer_that_is_missing_or_broken_is_named(model, tmp_path):
    for flags, message in (
        ([], "name a peer"),
        (["--llama-cpp", tmp_path / "absent"], "absent cannot be run"),
        (["--llama-cpp", "false"], "failed"),
        (["--llama-cpp", "true"], "did not print JSON"),
    ):
        done = run_peers(model, *flags)
        assert done.returncode == 1
        assert message in done.stderr and "Traceback" not in done.stderr
