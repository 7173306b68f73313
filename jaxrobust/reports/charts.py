"""The charts of a report, as plain data. Each kind overlays all the runs that have something for it."""

import collections
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from jaxrobust.reports.drawing import Chart, Series
from jaxrobust.reports.finished import Finished

# With fewer shifts than this, the table says it all.
_FEWEST_SHIFTS = 3
# Runs are points of one ablation curve only if they agree on these.
_SAME_INPUTS = ("model_digest", "data_digest", "calibration_digest", "corrupted_data_digest")
_SAME_SETTINGS = (
    "rho",
    "batch_size",
    "mix",
    "seed",
    "effort",
    "codip_alpha",
    "codip_gamma",
    "codip_steps",
    "codip_top_k",
)


def frontier(runs: Sequence[Finished]) -> Chart:
    def of_run(run: Finished) -> Iterator[Series]:
        def series(label: str, entries: list[dict[str, Any]], style: str) -> Series:
            return Series(label, [e["clean"] for e in entries], [e["robust"] for e in entries], style)

        tried = sorted((e for e in run.record.get("frontier", []) if "robust" in e), key=lambda e: e["clean"])
        if tried:
            yield series("frontier", [e for e in tried if e["on_frontier"]], "line")
            yield series("other settings", [e for e in tried if not e["on_frontier"]], "faint")
            yield series("undefended", [run.record["undefended"]], "points")
        if tried and (chosen := run.record.get("chosen")):
            label = ", ".join(f"{name}={value}" for name, value in chosen.items())
            yield series(f"chosen: {label}", [e for e in tried if chosen.items() <= e.items()], "marked")

    caption = "Robust accuracy here is under transfer attacks, so it ranks settings but is an upper bound."
    series = _overlay(runs, of_run)
    return Chart(
        "Clean against robust", "clean accuracy", "robust accuracy (upper bound)", series, caption, shares="xy"
    )


def certified(runs: Sequence[Finished]) -> Chart:
    def of_run(run: Finished) -> Iterator[Series]:
        rows = [row for row in run.record["rows"] if row["protocol"] == "certified"]
        arrays = run.arrays("per_image.npz") if rows else {}
        for number, sigma in enumerate(dict.fromkeys(row["sigma"] for row in rows)):
            own = [row for row in rows if row["sigma"] == sigma]
            label = f"{own[0]['defense']}, sigma {sigma:g}"
            if f"radius_{number}" in arrays:
                yield _curve(label, arrays[f"radius_{number}"], arrays[f"radius_{number}"] > 0)
            elif "radius" in arrays and run.record.get("acr") is not None:
                yield _curve(label, arrays["radius"], arrays["correct"])
            else:
                x, y, intervals = ([row[name] for row in own] for name in ("radius", "accuracy", "ci95"))
                yield Series(f"{label}, asked radii only", x, y, "points", intervals)

    caption = "The share of images that are classified correctly and certified to at least each radius."
    return Chart("Certified accuracy", "l2 radius", "certified accuracy", _overlay(runs, of_run), caption)


def _curve(label: str, radii: np.ndarray, correct: np.ndarray) -> Series:
    held = np.sort(radii[correct])
    x = np.unique([0.0, *held])
    y = (len(held) - np.searchsorted(held, x)) / len(radii)
    return Series(label, [*x, x[-1]], [*y, 0.0], "steps")


def shifts(runs: Sequence[Finished]) -> Chart:
    def kind(row: dict[str, Any]) -> str:
        return row["shift"] if row["shift"].startswith("gaussian:") else row["shift"].partition(":")[0]

    shifted = {run.name: [row for row in run.record["rows"] if row["shift"] != "none"] for run in runs}
    runs = [run for run in runs if len({kind(row) for row in shifted[run.name]}) >= _FEWEST_SHIFTS]
    ticks = list(dict.fromkeys(kind(row) for run in runs for row in shifted[run.name]))

    def of_run(run: Finished) -> Iterator[Series]:
        groups: dict[str, dict[int, list[float]]] = collections.defaultdict(dict)
        for row in shifted[run.name]:
            group = groups[f"{row['defense']}, {row['source']}"]
            group.setdefault(ticks.index(kind(row)), []).append(row["accuracy"])
        for label, group in groups.items():
            yield Series(label, list(group), [fmean(values) for values in group.values()], "points")

    caption = "Each corruption is averaged over the severities that its run measured."
    return Chart("Noise and corruptions", "", "accuracy", _overlay(runs, of_run), caption, ticks)


def training_accuracy(runs: Sequence[Finished]) -> Chart:
    names = {"accuracy": "training", "held_out_clean": "held out, clean", "held_out_perturbed": "held out, perturbed"}
    return Chart("Training accuracy", "epoch", "accuracy", _by_epoch(runs, names))


def training_loss(runs: Sequence[Finished]) -> Chart:
    return Chart("Training loss", "epoch", "loss", _by_epoch(runs, {"loss": "training"}), shares="")


def _by_epoch(runs: Sequence[Finished], names: dict[str, str]) -> list[Series]:
    def of_run(run: Finished) -> Iterator[Series]:
        history = run.record.get("history", [])
        for name, label in names.items():
            yield Series(label, range(1, len(history) + 1), [epoch[name] for epoch in history])

    return _overlay(runs, of_run)


def ablation(runs: Sequence[Finished], setting: str) -> Chart:
    """Adaptive batch norm's accuracy against `setting`, over runs that differ in nothing else that matters."""
    groups = collections.defaultdict(list)
    for run in runs:
        settings = run.record["settings"]
        if settings.get("model_digest") and any("adaptive_bn" in row["defense"] for row in run.record["rows"]):
            groups[
                tuple(str(settings.get(name)) for name in (*_SAME_INPUTS, *_SAME_SETTINGS) if name != setting)
            ].append(run)
    varied = [group for group in groups.values() if len(group) > 1]
    curves = [curve for group in varied for curve in _curves(group, setting, named=len(varied) > 1)]
    values = sorted({value for _, points in curves for value in points}, key=lambda value: (value is None, value))
    series = []
    for label, points in curves:
        x = [position for position, value in enumerate(values) if value in points]
        style = "line" if "adaptive_bn" in label[0] else "reference"
        series.append(Series(", ".join(label), x, [points[values[position]] for position in x], style))
    ticks = ["default" if value is None else f"{value:g}" for value in values]
    caption = "Each line joins runs of one model and data set. Dashed lines are without adaptation."
    return Chart(f"Adaptive batch norm by {setting}", setting, "accuracy", series, caption, ticks)


def _curves(group: list[Finished], setting: str, named: bool) -> list[tuple[tuple[str, ...], dict[Any, float]]]:
    """For each defence and condition that was measured at two values or more: its label, and accuracy by value."""
    curves: dict[tuple[str, ...], dict[Any, float]] = collections.defaultdict(dict)
    for run in group:
        for (defense, condition), accuracy in _conditions(run.record).items():
            if defense == "none" or "adaptive_bn" in defense:
                label = (defense, condition, *([f"as in {group[0].name}"] if named else []))
                curves[label][run.record["settings"].get(setting)] = accuracy
    return [(label, points) for label, points in curves.items() if len(points) > 1]


def _conditions(record: dict[str, Any]) -> dict[tuple[str, str], float]:
    """Accuracy by defence and condition. Several corruptions count as one condition, their mean."""
    means = [entry for entry in record.get("corruption_summary", []) if entry["sets"] > 1]
    found = {(e["defense"], f"mean of {e['sets']} {e['source']} corruptions"): e["mean_accuracy"] for e in means}
    for row in record["rows"]:
        averaged = means and row["shift"] != "none" and not row["shift"].startswith("gaussian:")
        if not averaged and "setting" not in row:
            parts = [
                row[name] for name in ("attack", "threat", "protocol", "shift") if row[name] not in ("none", "direct")
            ]
            parts += [f"at radius {row['radius']:g}, sigma {row['sigma']:g}"] if "radius" in row else []
            found[row["defense"], " ".join(parts) or "clean"] = row["accuracy"]
    return found


def _overlay(runs: Sequence[Finished], of_run: Callable[[Finished], Iterator[Series]]) -> list[Series]:
    """The series of all runs, under their runs' names if there are several."""
    found = [(run.name, series) for run in runs for series in of_run(run) if len(series.x)]
    several = len({name for name, _ in found}) > 1
    return [series._replace(label=f"{name}: {series.label}") if several else series for name, series in found]


def all_charts(runs: Sequence[Finished]) -> dict[str, Chart]:
    """Every kind of chart, by its file name. One with nothing to show has no series."""
    kinds = (frontier, certified, shifts, training_accuracy, training_loss)
    ablations = {f"ablation_{setting}.png": ablation(runs, setting) for setting in ("rho", "batch_size")}
    return {f"{kind.__name__}.png": kind(runs) for kind in kinds} | ablations
