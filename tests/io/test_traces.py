import numpy as np
import pytest

from holdstill.errors import HoldstillError
from holdstill.io.traces import POSE_COLUMNS, format_motion, read_trace
from holdstill.results import Motion

HEADER = "\t".join(POSE_COLUMNS)
PLAIN = f"{HEADER}\n0\t0\t0\t0\t0\t0\n1.5\t-2\t0.25\t3\t0\t-1e-1\n"


def test_written_motion_reads_back_exactly_in_any_row_order(tmp_path):
    poses = np.random.default_rng(0).normal(0, 2, (7, 6)).astype(np.float32)
    header, *rows = format_motion({0: [Motion("SI", poses, deform=True)]}).splitlines()
    (tmp_path / "trace.tsv").write_text("\n".join([header, *reversed(rows)]))
    trace = read_trace(tmp_path / "trace.tsv")
    np.testing.assert_array_equal(trace.poses.astype(np.float32), poses)
    assert (trace.by_line, trace.phase_axis, trace.deform) == (True, "SI", True)


@pytest.mark.parametrize(
    "content",
    [
        PLAIN.encode(),
        PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN.replace("\n", "\r\n").encode("utf-16"),
        PLAIN.replace("\t", ", ").encode(),
        PLAIN.replace("\t", ";").replace(".", ",").encode(),
        PLAIN.replace("\t", "   ").upper().encode(),
        f"Tête, essai 1\n\n{PLAIN}\t\t\t\t\t\n".encode("cp1252"),
        PLAIN.replace("1.5", '" 1.5 "').replace("-2", "\N{MINUS SIGN}2").encode(),
    ],
)
def test_as_spreadsheets_and_windows_save_it(tmp_path, content):
    (tmp_path / "trace.tsv").write_bytes(content)
    expected = [[0] * 6, [1.5, -2, 0.25, 3, 0, -0.1]]
    assert read_trace(tmp_path / "trace.tsv").poses.tolist() == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (PLAIN.removeprefix(HEADER), "needs a header row with the columns shift_lr_mm"),
        (HEADER, "no rows"),
        (PLAIN.replace("0.25", "n/a"), "line 3: shift_si_mm is 'n/a'"),
        (PLAIN.replace("0.25", "nan"), "line 3: shift_si_mm is 'nan'"),
        (PLAIN.replace("\t-1e-1", ""), "line 3: turn_si_deg is ''"),
        (PLAIN.replace("\t", ",").replace(".", ","), "line 3 has more cells"),
        (f"line\t{HEADER}\n" + "0\t" * 7 + "\n" + "0\t" * 7, "each line around 0 exactly once"),
    ],
)
def test_what_is_unclear_is_refused(tmp_path, text, cause):
    (tmp_path / "trace.tsv").write_text(text)
    with pytest.raises(HoldstillError, match=rf"trace\.tsv: .*{cause}"):
        read_trace(tmp_path / "trace.tsv")


@pytest.mark.parametrize(
    "error_value", ["#DIV/0!", "#N/A", "#NAME?", "#WERT!", "#NV", "#¡DIV/0!", "#ЗНАЧ!", "#####"]
)
def test_a_row_that_starts_with_a_spreadsheet_error_is_not_a_comment(tmp_path, error_value):
    path = tmp_path / "trace.tsv"
    for row in (error_value + "\t0" * 5, "\t".join([error_value] * 6)):
        path.write_text(f"{PLAIN}{row}\n", encoding="utf-8")
        with pytest.raises(HoldstillError, match="line 4: shift_lr_mm is '#"):
            read_trace(path)

    path.write_text(f"time\t{HEADER}\n{error_value}\t1\t2\t3\t4\t5\t6\n", encoding="utf-8")
    assert read_trace(path).poses.tolist() == [[1, 2, 3, 4, 5, 6]]


@pytest.mark.parametrize("delimiter", ["\t", ",", " "])
@pytest.mark.parametrize(
    "comment",
    ["# nod", "#TODO", "#check!", "#####", "#1.5\t0\t0\t0\t0\t0", "# a\tb\tc\td\te\tf\tg\th"],
)
def test_comments_are_ignored(tmp_path, comment, delimiter):
    (tmp_path / "trace.tsv").write_text(f"# {PLAIN}{comment}\n".replace("\t", delimiter))
    assert len(read_trace(tmp_path / "trace.tsv").poses) == 2
