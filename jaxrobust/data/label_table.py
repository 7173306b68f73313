"""labels.csv: a file name and a label on each line."""

import csv
import io
import re
import unicodedata
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from jaxrobust.data.classes import class_indices, is_index
from jaxrobust.errors import InputError

MAX_BYTES = 1 << 30
# Headings in order of preference, in lower case and without spaces or punctuation.
_FILE_HEADINGS = ("filename", "file", "filepath", "path", "imagepath", "image", "imageid", "name", "id")
_LABEL_HEADINGS = (
    "label",
    "labels",
    "classid",
    "classindex",
    "class",
    "category",
    "classname",
    "y",
    "target",
)


class _Entry(NamedTuple):
    line: int
    file: str
    label: str


def read_table(path: Path, files: list[str], classes: int | None) -> tuple[list[str], np.ndarray]:
    """Those of `files` that the table lists, in its order, and their labels."""
    spellings = _spellings(files)
    entries = _entries(_text(path), spellings)
    if not entries:
        raise InputError("The table lists no images. Add a line for each: its file name and its label.")
    lines: dict[str, int] = {}
    for entry in entries:
        file = _find(entry, spellings)
        if lines.setdefault(file, entry.line) != entry.line:
            raise InputError(f"Lines {lines[file]} and {entry.line} both list {file}. Remove one.")
    return list(lines), _labels(entries, classes)


def _text(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"The table is over {MAX_BYTES >> 30} GiB. Split it.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError('The table is not UTF-8 text. Save it as "CSV UTF-8".') from error


def _plain(name: str) -> str:
    """Windows writes backslashes, and macOS stores accents as separate characters."""
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./")


def _spellings(files: list[str]) -> dict[str, list[str]]:
    """Tables give a path, or leave out the folder or the extension. A full path wins."""
    short: dict[str, list[str]] = {}
    for file in files:
        path = PurePosixPath(_plain(file))
        inner = PurePosixPath(*path.parts[1:] or path.parts)
        for spelling in {path.name, path.stem, str(inner), str(path.with_suffix(""))}:
            short.setdefault(spelling, []).append(file)
    return short | {_plain(file): [file] for file in files}


def _find(entry: _Entry, spellings: dict[str, list[str]]) -> str:
    matches = spellings.get(_plain(entry.file), [])
    if not matches:
        raise InputError(
            f"Line {entry.line} lists {entry.file!r}, and there is no such image. "
            "Give its path from the table's folder, or remove the line."
        )
    if len(matches) > 1:
        raise InputError(
            f"{entry.file!r} on line {entry.line} could be {matches[0]} or {matches[1]}. "
            "Give its path from the table's folder."
        )
    return matches[0]


def _entries(text: str, spellings: dict[str, list[str]]) -> list[_Entry]:
    """The lines below the header, or every line of a table of two columns that has none."""
    for delimiter in ",;\t|":
        rows = _rows(text, delimiter)
        for index, (_, cells) in enumerate(rows):
            if columns := _columns(cells):
                body = [row for row in rows[index + 1 :] if row[1] != cells]
            elif index == 0 and len(cells) == 2 and _plain(cells[0]) in spellings:
                body, columns = rows, (0, 1)
            else:
                continue
            return [_entry(line, row, columns, len(cells)) for line, row in body]
    raise InputError("The table has no columns for file names and labels. Head them filename and label.")


def _rows(text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise InputError(f"Line {reader.line_num} is not CSV ({error}). Check its quotes.") from error
    return [(line, cells) for line, cells in rows if any(cells)]


def _columns(cells: list[str]) -> tuple[int, int] | None:
    headings = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
    files, labels = ([name for name in known if name in headings] for known in (_FILE_HEADINGS, _LABEL_HEADINGS))
    if not files or not labels:
        return None
    for name in (files[0], labels[0]):
        if headings.count(name) > 1:
            raise InputError(f"Two columns are headed {name}. Remove or rename one.")
    return headings.index(files[0]), headings.index(labels[0])


def _entry(line: int, cells: list[str], columns: tuple[int, int], width: int) -> _Entry:
    if any(cells[width:]):
        raise InputError(f"Line {line} has more cells than the first. Put names that hold a separator in quotes.")
    file, label = (cells[column] if column < len(cells) else "" for column in columns)
    if not file or not label:
        raise InputError(f"Line {line} lacks a file name or a label. Fill it in, or remove the line.")
    return _Entry(line, file, _without_decimals(label))


def _without_decimals(label: str) -> str:
    """pandas writes 3 as 3.0 and np.savetxt as 3.000e+00. 1.000 is left, since it may be a thousand."""
    if re.fullmatch(r"\+?\d+([.,]00?|(\.\d+)?[eE]\+?\d\d?)?", label):
        number = float(label.replace(",", "."))
        return str(int(number)) if number.is_integer() else label
    return label


def _labels(entries: list[_Entry], classes: int | None) -> np.ndarray:
    numeric = any(re.fullmatch(r"[-+]?\d[-+\d.,eE]*", entry.label) for entry in entries)
    for line, _, label in entries if numeric else ():
        if not is_index(label) or (classes is not None and int(label) >= classes):
            bounds = f"from 0 to {classes - 1}" if classes else "from 0 up"
            raise InputError(f"The label {label!r} on line {line} is not a class index. Use whole numbers {bounds}.")
    indices = class_indices({entry.label for entry in entries}, classes)
    return np.array([indices[entry.label] for entry in entries])
