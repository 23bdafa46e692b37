"""The rules of docs/internals.md on which folders may include which."""

import graphlib
import re
from collections import defaultdict
from pathlib import PurePosixPath

import pytest
from command import ROOT

TOP_LEVEL = ["codecs", "backends", "runtime", "firmware", "tools"]


def includes_under(folder):
    """Pairs of a source file and a file of the project that it includes."""
    for path in (ROOT / folder).rglob("*"):
        if path.suffix in (".c", ".cpp", ".h", ".hpp"):
            for name in re.findall(r'^#include "(\w+/[^"]+)"', path.read_text(), re.MULTILINE):
                yield PurePosixPath(path.relative_to(ROOT)), PurePosixPath(name)


def folder_order(includes):
    """The folders, with each after those that it includes. A cycle of any length raises."""
    graph = defaultdict(set)
    for source, included in includes:
        if source.parent != included.parent:
            graph[str(source.parent)].add(str(included.parent))
    return list(graphlib.TopologicalSorter(graph).static_order())


def test_no_folders_of_the_runtime_include_each_other():
    order = folder_order(includes_under("runtime"))
    assert order.index("runtime/kv") < order.index("runtime/forward") < order.index("runtime/api")


def test_a_cycle_would_be_seen():
    backwards = (PurePosixPath("runtime/model/model.cpp"), PurePosixPath("runtime/api/handles.hpp"))
    with pytest.raises(graphlib.CycleError):
        folder_order([*includes_under("runtime"), backwards])


def test_the_top_level_includes_point_one_way():
    for rank, folder in enumerate(TOP_LEVEL):
        included = {name.parts[0] for _, name in includes_under(folder)}
        assert not included & {*TOP_LEVEL[rank + 1 :], "tests"}, folder


def test_the_forward_pass_sees_only_views_of_the_cache():
    included = {str(name) for _, name in includes_under("runtime/forward")}
    assert {name for name in included if re.match("runtime/(kv|prefix|session)/", name)} == {
        "runtime/kv/state_layout.hpp",
        "runtime/kv/view.hpp",
    }


def test_no_vector_backend_defines_a_float_kernel_of_its_own():
    def kernels_in(folder):
        text = "".join(path.read_text() for path in (ROOT / "backends" / folder).iterdir())
        names = "quantize|activate|convolve|delta_rule|rotate|encode|attend|softmax|exp2"
        return re.findall(rf"(?:void|bool|Partial|Floats) ((?:{names})\w*|\w+_f16)\(", text)

    assert {"activate", "softmax", "exp2_each", "score_f16", "encode"} <= set(kernels_in("vector"))
    conversions = {"load_f16", "store_f16", "convert_f16"}
    for folder in ("avx2", "avx512", "simd128", "neon", "ssse3"):
        assert set(kernels_in(folder)) <= conversions, folder


def test_the_products_folders_hold_no_scripts_and_the_scripts_folder_no_product():
    def suffixes(paths):
        return {path.suffix for path in paths if path.is_file()}

    scripts = set((ROOT / "tools/dev").rglob("*"))
    assert not suffixes(scripts) & {".cpp", ".hpp"}
    package = set((ROOT / "tools/python/thimble").iterdir())
    assert not suffixes(set((ROOT / "tools").glob("*/**/*")) - scripts - package) & {".py", ".sh"}
