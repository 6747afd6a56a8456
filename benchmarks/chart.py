"""The speed section as a chart."""

from pathlib import Path

from matplotlib.figure import Figure

_NAMES = {"allot": "Allot", "kube": "Kubernetes", "nomad": "Nomad"}


def draw(rates: dict[str, dict[str, float]], path: Path) -> None:
    figure = Figure(figsize=(7.5, 3.6), layout="constrained")
    panels = figure.subplots(
        len(rates), sharex=True, squeeze=False, height_ratios=[len(each) for each in rates.values()]
    )
    for (work, measured), (panel,) in zip(rates.items(), panels, strict=True):
        colours = ["#2563b8" if name == "allot" else "#98a2b3" for name in measured]
        bars = panel.barh(
            [_NAMES[name] for name in measured], list(measured.values()), color=colours
        )
        panel.bar_label(bars, fmt="{:,.0f}", padding=3)
        panel.set_title(work, loc="left", fontsize=10, fontweight="bold")
        panel.spines[["top", "right"]].set_visible(False)
        panel.margins(x=0.1)
    panels[-1][0].set_xlabel("placements a second, end to end")
    figure.savefig(path, dpi=110)
