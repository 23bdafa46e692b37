"""Indexes that have only an embedding model, through each command that takes documents."""

import json

import pytest
from command import FIXTURES, failure, result, thimble
from documents import ALWAYS, MUSEUM, TINY, check_sources
from server import Server

pytestmark = pytest.mark.usefixtures("private_caches")
ALONE = ("--embedder", FIXTURES / "bert_embedder", "--no-rerank")
QUESTION = "When do you open?"


@pytest.fixture
def index(tmp_path):
    made = result("index", MUSEUM, "-o", tmp_path / "a.index", *ALONE)
    assert made["reranker"] is None
    return tmp_path / "a.index"


def test_every_command_gives_the_same_sources(index, tmp_path):
    found = result("search", index, "-p", QUESTION, *ALWAYS)
    check_sources(found)
    sources = found["sources"]
    assert result("search", MUSEUM, "-p", QUESTION, *ALONE, *ALWAYS)["sources"] == sources
    assert result("run", "--documents", index, "-p", QUESTION, *ALWAYS)["sources"] == sources
    (tmp_path / "q").write_text(json.dumps({"question": QUESTION, "answers": []}))
    scored = result("eval", "answers", "--documents", index, "-f", tmp_path / "q", *ALWAYS)
    assert scored["results"][0]["sources"] == sources
    with Server(f"--documents={index}", *ALWAYS) as server:
        served = server.chat(QUESTION)["sources"]
    assert served == [{**each, "score": pytest.approx(each["score"])} for each in sources]


def test_a_folder_is_cached_once_with_a_reranker_and_once_without(private_caches):
    for flags in (TINY, ALONE, TINY, ALONE):
        thimble("search", MUSEUM, "-p", QUESTION, *flags)
    assert len(list((private_caches / "packed").glob("*.index"))) == 2


def test_a_fitted_index_has_the_same_bytes_on_any_threads_and_backend(index, tmp_path):
    size = index.stat().st_size * 9 // 10
    for name, flags in (("b", ("-t", 3)), ("c", ("-t", 1, "--backend", "scalar"))):
        thimble("index", MUSEUM, "-o", tmp_path / name, *ALONE, "--fit", size, *flags)
    assert (tmp_path / "b").read_bytes() == (tmp_path / "c").read_bytes()
    assert (tmp_path / "b").stat().st_size <= size


def test_a_size_that_is_too_small_is_refused_and_the_old_index_stays(index):
    before = index.read_bytes()
    assert "at its smallest" in failure("index", MUSEUM, "-o", index, *ALONE, "--fit", "10K")
    assert index.read_bytes() == before


def test_a_smaller_context_and_batch_change_only_the_arena(index):
    whole = result("search", index, "-p", QUESTION, *ALWAYS)
    small = result("search", index, "-p", QUESTION, *ALWAYS, "-c", 32, "--batch", 2)
    assert small.pop("arena_bytes") < whole.pop("arena_bytes") / 2
    assert small == whole


def test_flags_that_contradict_it_are_refused(tmp_path):
    def usage(*flags):
        return failure("index", MUSEUM, "-o", tmp_path / "a.index", *flags, status=2)

    assert "--reranker" in usage(*TINY, "--no-rerank")
    assert "--no-rerank" in usage(*TINY, "--fit", "1M")
    assert "not a size" in usage(*ALONE, "--fit", "0")
    assert "big" in usage(*ALONE, "--fit", "big")
    thimble("index", MUSEUM, "-o", tmp_path / "a.index", *TINY)
    refusal = failure("search", tmp_path / "a.index", "-p", QUESTION, "--no-rerank", status=2)
    assert "has a reranker" in refusal
