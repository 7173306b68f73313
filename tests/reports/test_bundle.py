import csv
import html.parser
import subprocess
import sys
from pathlib import Path

import pytest

from jaxrobust import InputError
from jaxrobust.reports import bundle, finished, summaries, tables

AWKWARD = "=1+1 <b>a_b & $x$|%"
ATTACK = {"attack": "fast", "threat": "linf:8/255"}


class Parsed(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


def test_headline_is_the_worst_case_and_transfer_only_a_bound(row):
    rows = [
        row(9, defense="codip"),
        row(6, defense="codip", protocol="transfer", **ATTACK),
        row(3, defense="codip", protocol="worst_case", **ATTACK),
        row(5, defense="tte", protocol="transfer", **ATTACK),
    ]
    assert summaries.headline(rows).rows == [
        ["codip", "90.0% (55.5 to 99.7)", "30.0% (6.7 to 65.2), worst_case"],
        ["tte", "-", "50.0% (18.7 to 81.3), transfer (upper bound)"],
    ]


def test_stages_account_for_every_image(row):
    table = summaries.stages([row(3, extra={"broken_by": {"apgd": 5, "clean": 2}}, **ATTACK)])
    assert dict(zip(table.header[3:], table.rows[0][3:], strict=True)) == {"clean": "2", "apgd": "5", "unbroken": "3"}


def test_static_stands_beside_adapted_with_the_source(row):
    rows = [row(hits, defense=d, shift="fog:3", source="generated") for d, hits in (("none", 2), ("adaptive_bn", 7))]
    table = summaries.shifts(rows)
    assert table.header == ["shift", "source", "none (static)", "adaptive_bn"]
    assert [cell.split()[0] for cell in table.rows[0]] == ["fog:3", "generated", "20.0%", "70.0%"]


def test_names_stay_text_in_every_format(write_run, row, tmp_path):
    run = write_run(AWKWARD, [row(1, 3, defense=AWKWARD)], settings={"data": AWKWARD}, warnings=[AWKWARD])
    out = bundle.write(tmp_path / "out", [run])
    page = Parsed((out / "report.html").read_text())
    assert not page.tags & {"b", "script", "link"}
    assert {AWKWARD, f"Warning: {AWKWARD}"} <= set(page.texts)
    assert r"| =1+1 \<b\>a\_b \& \$x\$\|% " in (out / "tables.md").read_text()
    assert r"a\_b \& \$x\$\textbar{}\%" in (out / "tables.tex").read_text()
    (entry,) = csv.DictReader((out / "accuracy.csv").read_text().splitlines())
    assert (entry["run"], float(entry["accuracy"])) == (f"'{AWKWARD}", 1 / 3)


def test_a_latex_row_cannot_pass_for_an_option():
    assert "{}[a] b" in tables.as_latex(tables.Table("", ["name"], [["[a]\n\nb"]]))


def test_runs_of_one_name_are_told_apart_and_repeats_count_once(write_run):
    first, second = write_run("a/run"), write_run("b/run")
    assert [run.name for run in finished.read([first, second, first / "results.json"])] == ["a/run", "b/run"]


def test_a_report_replaces_only_an_earlier_report(write_run, row, tmp_path):
    run = write_run("run", [row(5)])
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs" / "report.html").write_text("theirs")
    for taken in (tmp_path / "theirs", run):
        with pytest.raises(InputError, match="new or empty folder"):
            bundle.write(taken, [run])
    assert (tmp_path / "theirs" / "report.html").read_text() == "theirs"
    out = bundle.write(tmp_path / "out", [run])
    assert (out / "accuracy.csv").exists()
    bundle.write(out, [write_run("no rows")])
    assert not (out / "accuracy.csv").exists()


@pytest.mark.parametrize("given", [[], ["absent"], ["other.json"]])
def test_anything_but_finished_runs_is_refused_before_writing(given, tmp_path):
    (tmp_path / "other.json").write_text('{"format": 1}')
    with pytest.raises(InputError, match="finished run"):
        bundle.write(tmp_path / "out", [tmp_path / name for name in given])
    assert not (tmp_path / "out").exists()


def test_the_binary_reports_plain_runs_without_matplotlib(write_run, row, tmp_path):
    runs = [write_run(name, [row(5)]) for name in ("first", "second")]
    code = "import sys; from experiments import cli; cli.main(); assert 'matplotlib' not in sys.modules"
    command = [sys.executable, "-c", code, "report", *runs, f"--out={tmp_path / 'out'}"]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
    assert {"first", "second"} <= set(Parsed((tmp_path / "out" / "report.html").read_text()).texts)
