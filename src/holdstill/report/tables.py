"""Results as TSV, for statistics packages and spreadsheets."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from io import StringIO

MISSING = "n/a"
_FORMULA_START = re.compile(r"\s*[=+\-@]")


def format_table(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> str:
    text = StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    if not isinstance(value, str):
        return MISSING if value is None else value
    one_line = re.sub(r"[\x00-\x1f\x85\u2028\u2029]", " ", value)
    # The apostrophe makes a spreadsheet show such text, and not run it as a formula.
    return f"'{one_line}" if _FORMULA_START.match(one_line) else one_line
