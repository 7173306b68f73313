"""Tables that rearrange a run's rows for a reader: the headline, what broke each image, and the shifts."""

from typing import Any

from jaxrobust.reports import tables
from jaxrobust.reports.tables import Table

Row = dict[str, Any]
_PROTOCOL_LABELS = {"transfer": "transfer (upper bound)"}


def all_tables(record: dict[str, Any]) -> list[Table]:
    """The summaries that have something to show, and then the run's own tables."""
    # A tuning run's rows are candidates, and none of them is a result.
    rows = [row for row in record["rows"] if "setting" not in row]
    summaries = [headline(rows), stages(rows), shifts(rows), poisoning(rows)]
    labelled = [{**row, "protocol": _PROTOCOL_LABELS.get(row["protocol"], row["protocol"])} for row in record["rows"]]
    return [table for table in summaries if table.rows] + tables.tables({**record, "rows": labelled})


def headline(rows: list[Row]) -> Table:
    """Each defence's clean accuracy, and under each threat its worst case. Transfer stands in only as a bound."""
    attacked = [row for row in rows if row["attack"] != "none" and row["protocol"] != "poisoning"]
    threats = list(dict.fromkeys(row["threat"] for row in attacked))

    def clean(defense: str) -> str:
        return _estimate(_find(rows, defense=defense, attack="none", shift="none"))

    def robust(defense: str, threat: str) -> str:
        for protocol in ("worst_case", "direct"):
            if row := _find(attacked, defense=defense, threat=threat, protocol=protocol):
                return f"{_estimate(row)}, {protocol}"
        row = _find(attacked, defense=defense, threat=threat, protocol="transfer")
        return f"{_estimate(row)}, {_PROTOCOL_LABELS['transfer']}" if row else "-"

    defenses = dict.fromkeys(row["defense"] for row in attacked)
    cells = [[defense, clean(defense), *(robust(defense, threat) for threat in threats)] for defense in defenses]
    return Table("Headline", ["defense", "clean", *threats], cells)


def stages(rows: list[Row]) -> Table:
    """The images that each stage of an attack was the first to break. "clean" ones were wrong to begin with."""
    attacked = [row for row in rows if "broken_by" in row]
    names = sorted(dict.fromkeys(name for row in attacked for name in row["broken_by"]), key="clean".__ne__)
    cells = [
        [
            *(row[label] for label in ("defense", "threat", "protocol")),
            *(str(row["broken_by"].get(name, "-")) for name in names),
            str(row["n"] - sum(row["broken_by"].values())),
        ]
        for row in attacked
    ]
    return Table("Images broken by each stage", ["defense", "threat", "protocol", *names, "unbroken"], cells)


def shifts(rows: list[Row]) -> Table:
    """A line for each shift, with the defences side by side."""
    shifted = [row for row in rows if row["shift"] != "none"]
    defenses = list(dict.fromkeys(row["defense"] for row in shifted))
    sources = {row["shift"]: row.get("source", "-") for row in shifted}
    cells = [
        [shift, source, *(_estimate(_find(shifted, defense=defense, shift=shift)) for defense in defenses)]
        for shift, source in sources.items()
    ]
    header = ["none (static)" if defense == "none" else defense for defense in defenses]
    return Table("Under noise and corruptions", ["shift", "source", *header], cells)


def poisoning(rows: list[Row]) -> Table:
    cells = [
        [row["defense"], row["attack"], f"{row['accuracy_before']:.1%}", _estimate(row)]
        for row in rows
        if "accuracy_before" in row
    ]
    return Table("Untouched images in a poisoned batch", ["defense", "in each batch", "before", "after"], cells)


def _find(rows: list[Row], **labels: str) -> Row | None:
    return next((row for row in rows if labels.items() <= row.items()), None)


def _estimate(row: Row | None) -> str:
    return "{:.1f}% ({:.1f} to {:.1f})".format(*(100 * x for x in (row["accuracy"], *row["ci95"]))) if row else "-"
