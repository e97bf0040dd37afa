"""Draws the README's chart from the tables of docs/performance.md."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import pyplot

from . import ROOT, page

OURS = "#d95f02"
THEIRS = "#5f6b78"


def bars(axes: Any, title: str, names: Sequence[str], ours: Sequence[str], theirs: Sequence[str], peer: str) -> None:
    places = np.arange(len(names))
    for shift, texts, color, label in (-0.2, ours, OURS, "Tensorkiln"), (0.2, theirs, THEIRS, peer):
        widths = [float(text.replace(",", "")) for text in texts]
        axes.bar_label(axes.barh(places + shift, widths, 0.4, color=color, label=label), texts, padding=3, color=color)
    axes.set_yticks(places, [name.strip("`").split("/")[-1].split(".")[0].split("-base")[0] for name in names])
    axes.set_xticks([])
    axes.margins(x=0.15)
    axes.invert_yaxis()
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.set_title(title, loc="right", fontweight="bold")
    axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(0, 0), ncols=2)


def main() -> None:
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "0", "font.size": 9})
    figure, panels = pyplot.subplots(1, 2, figsize=(9, 4.4), layout="constrained")
    sections = [("savedmodels", "a SavedModel", "TFLiteConverter"), ("pytorch", "a PyTorch model", "litert-torch")]
    for axes, (section, kind, peer) in zip(panels, sections, strict=True):
        rows = [row for row in page.read(section) if row["Their peak"]]
        names, ours, theirs = ([row[column] for row in rows] for column in ("Model", "Time, s", "Their time"))
        bars(axes, f"Seconds to convert {kind}", names, ours, theirs, peer)
    figure.savefig(ROOT / "docs/conversion-time.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
