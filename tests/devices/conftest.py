import fcntl
import functools
import os
from contextlib import contextmanager

import pytest
from command import BIN, FIXTURES, real_model, thimble
from devices import run

GUIDE = """# Hours
The gate opens at 9. It shuts at dusk. On Monday it is shut.
# Rules
You may not:
- swim
- light a fire
# Food
The café sells tea.
# Life
Look for the otter.
"""


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="the real model on every target")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--long"):
        items[:] = [item for item in items if "long" not in item.keywords]


@contextmanager
def one_worker_at_a_time(path):
    with path.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory, worker_id):
    base = tmp_path_factory.getbasetemp()
    return base if worker_id == "master" else base.parent


@pytest.fixture(scope="session")
def packed(shared_folder):
    @functools.cache
    def pack(family="llama", weights="q8", conditioning="all"):
        path = shared_folder / f"{family}-{weights}-{conditioning}.thimble"
        with one_worker_at_a_time(path.with_suffix(".lock")):
            if not path.exists():
                flags = ("--weights", weights, "--conditioning", conditioning, "-t", 1)
                thimble("pack", FIXTURES / family, "-o", path, *flags)
        return path

    return pack


@pytest.fixture(scope="session")
def searchable(shared_folder):
    """An encoder file and an index, which between them have both tokenizers and head sizes."""
    encoder, index = shared_folder / "encoder.thimble", shared_folder / "guide.index"
    with one_worker_at_a_time(shared_folder / "guide.lock"):
        if not index.exists():
            guide = shared_folder / "guide.md"
            guide.write_text(GUIDE)
            thimble("pack", FIXTURES / "bert_embedder", "-o", encoder)
            pair = ("--embedder", FIXTURES / "xlmr_embedder")
            pair += ("--reranker", FIXTURES / "bert_reranker")
            env = {**os.environ, "THIMBLE_CACHE": str(shared_folder / "cache")}
            thimble("index", guide, *pair, "-o", index, env=env)
    return encoder, index


@pytest.fixture(scope="session")
def hosts_search_bits(searchable):
    printed = run(BIN / "search_bits", *searchable)
    assert printed.count("passage") == 3
    return printed


@pytest.fixture(scope="session")
def real(shared_folder):
    with one_worker_at_a_time(shared_folder / "real.lock"):
        return real_model()
