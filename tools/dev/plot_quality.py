"""Draw docs/kv-quality.svg from the first table of docs/kv-quality.md. It needs matplotlib."""

from collections import defaultdict
from itertools import dropwhile, takewhile
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[2] / "docs"
STYLES = ("o-", "^:", "s--")


def read_points() -> dict[str, dict[str, list[tuple[float, float]]]]:
    """Bits and mean KL, by model and then by engine."""
    lines = (DOCS / "kv-quality.md").read_text().splitlines()
    table = takewhile(bool, dropwhile(lambda line: not line.startswith("| Model"), lines))
    points: dict[str, dict[str, list[tuple[float, float]]]] = defaultdict(lambda: defaultdict(list))
    for row in list(table)[2:]:
        model, setting, bits, kl = (cell.strip() for cell in row.split("|")[1:5])
        engine = "Thimble, named widths" if "tq" in setting else "Thimble, auto and budgets"
        if "llama.cpp" in setting:
            engine = "llama.cpp, rotated"
        points[model][engine].append((float(bits), float(kl)))
    return points


def main() -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "thimble"})
    points = read_points()
    figure, axes = plt.subplots(1, len(points), figsize=(9, 3.6), sharey=True, layout="tight")
    for axis, (model, engines) in zip(axes, points.items(), strict=True):
        for (engine, pairs), style in zip(sorted(engines.items()), STYLES, strict=True):
            axis.semilogy(*zip(*sorted(pairs), strict=True), style, label=engine)
        axis.set(title=model, xlabel="bits a value, scales included")
        axis.grid(alpha=0.3, which="both")
    axes[0].set_ylabel("mean KL from an f16 cache")
    axes[0].legend()
    figure.savefig(DOCS / "kv-quality.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
