import chex
import numpy as np

from jaxrobust.reports import charts, drawing, finished, page


def certificates(write_run, row, acr):
    rows = [row(2, 4, protocol="certified", sigma=0.25, radius=0.25)]
    arrays = {"radius": np.array([0.5, 0.25, 0.9, 0.0]), "correct": np.array([True, True, False, False])}
    return write_run("certify", rows, arrays, acr=acr)


def test_certified_curve_counts_only_correct_images(write_run, row):
    (curve,) = charts.certified(finished.read([certificates(write_run, row, acr=0.1875)])).series
    chex.assert_trees_all_close(np.array([curve.x, curve.y]), np.array([[0, 0.25, 0.5, 0.5], [0.5, 0.5, 0.25, 0]]))


def test_early_stopping_shows_only_the_asked_radii(write_run, row):
    (points,) = charts.certified(finished.read([certificates(write_run, row, acr=None)])).series
    assert (points.x, points.y, points.style) == ([0.25], [0.5], "points")


def test_a_sigma_search_has_a_curve_for_each_sigma(write_run, row):
    rows = [row(1, 2, protocol="certified", sigma=sigma, radius=0.0, setting="s") for sigma in (0.25, 0.5)]
    run = write_run("tune", rows, {"radius_0": np.array([0.3, 0.2]), "radius_1": np.array([0.8, 0.0])})
    series = charts.certified(finished.read([run])).series
    assert [(s.y[0], s.x[-1]) for s in series] == [(1.0, 0.3), (0.5, 0.8)]


def test_frontier_marks_the_chosen_setting_and_is_written_beside_the_page(write_run):
    tried = [
        {"rho": rho, "clean": clean, "robust": robust, "on_frontier": rho < 1}
        for rho, clean, robust in [(0.1, 0.9, 0.3), (0.5, 0.8, 0.4), (1.0, 0.7, 0.2)]
    ]
    run = write_run("tune", frontier=tried, undefended={"clean": 0.9, "robust": 0.2}, chosen={"rho": 0.5})
    series = {s.label: (s.x, s.y) for s in charts.frontier(finished.read([run])).series}
    assert series["frontier"] == ([0.8, 0.9], [0.4, 0.3])
    assert series["chosen: rho=0.5"] == ([0.8], [0.4])
    page.write(run / "report.html", [run])
    assert (run / "frontier.png").read_bytes().startswith(b"\x89PNG")


def test_ablation_joins_only_runs_that_differ_in_its_setting(write_run, row):
    def run(name, hits, **settings):
        rows = [row(hits, defense="adaptive_bn", shift="gaussian:0.25")]
        return write_run(name, rows, settings={"model_digest": "a", "data_digest": "a", "batch_size": 8, **settings})

    others = [run("model", 1, rho=0.2, model_digest="b"), run("data", 1, rho=0.3, data_digest="b")]
    runs = finished.read([run("a", 8, rho=1.0), run("b", 5, rho=0.1), run("c", 6, rho=1.0, batch_size=2), *others])
    by_rho, by_size = charts.ablation(runs, "rho"), charts.ablation(runs, "batch_size")
    assert (by_rho.ticks, [s.y for s in by_rho.series]) == (["0.1", "1"], [[0.5, 0.8]])
    assert (by_size.ticks, [s.y for s in by_size.series]) == (["2", "8"], [[0.6, 0.8]])


def test_corruptions_are_averaged_over_severities(write_run, row):
    hits = {"fog:1": 8, "fog:5": 2, "snow:1": 7, "gaussian:0.25": 3}
    run = write_run("shifts", [row(count, shift=shift, source="published") for shift, count in hits.items()])
    chart = charts.shifts(finished.read([run]))
    assert chart.ticks == ["fog", "snow", "gaussian:0.25"]
    chex.assert_trees_all_close(chart.series[0].y, [0.5, 0.7, 0.3])


def test_training_curves_follow_the_history(write_run):
    history = [{"loss": 2 / e, "accuracy": 0.1, "held_out_clean": 0.2, "held_out_perturbed": e / 10} for e in (1, 2)]
    runs = finished.read([write_run("train", history=history)])
    assert charts.training_loss(runs).series[0].y == [2, 1]
    assert charts.training_accuracy(runs).series[-1].y == [0.1, 0.2]


def test_labels_are_never_read_as_mathematics():
    chart = drawing.Chart("", "x", "y", [drawing.Series(r"_run $\notacommand{$ 猫", [0, 1], [0, 1])] * 11)
    assert drawing.as_png(chart).startswith(b"\x89PNG")
