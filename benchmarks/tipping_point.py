"""Generate the figure of docs/sensitivity.md from that page's first example."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"


def main() -> None:
    namespace: dict[str, Any] = {}
    page = (DOCS_DIRECTORY / "sensitivity.md").read_text(encoding="utf-8")
    exec(re.findall(r"```python\n(.*?)```", page, re.S)[0], namespace)
    shifts, intervals = zip(*sorted(namespace["effects"].items()), strict=True)
    lower, estimate, upper = np.transpose(intervals)
    tipping_point = np.interp(0, lower, shifts)
    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.fill_between(shifts, lower, upper, alpha=0.2, linewidth=0, label="95% interval")
    axes.plot(shifts, estimate, marker="o", label="pooled estimate")
    axes.axhline(0, color="black", linewidth=0.8)
    axes.axvline(
        tipping_point, color="tab:red", linestyle="--", label=f"tipping point, {tipping_point:.1f}"
    )
    axes.set(xlabel="shift of the treated arm's missing scores", ylabel="effect of the drug")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(DOCS_DIRECTORY / "figures" / "tipping-point.png", dpi=120)


if __name__ == "__main__":
    main()
