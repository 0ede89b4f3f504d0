"""The results as one HTML page, and their tables as Markdown for the docs."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from benchmarks.cases import DISTANCES, SIZES, USUAL_DISTANCE, USUAL_SIZE, sweep_name
from benchmarks.methods import Record
from holdstill.io.atomic import Staging
from holdstill.report.html import TEMPLATES
from holdstill.report.plots import BLUE, ORANGE, figure_uri, new_figure

Suite = dict[str, dict[str, Record]]
"""By case, then by method."""
Results = dict[str, Suite]

SIMULATED = {
    "paper": "Heads, MoCoNet's simulation: one or two jumps of up to 5 mm and 5 degrees",
    "torchio": "Heads, TorchIO's RandomMotion: two jumps of up to 10 mm and 10 degrees",
    "breath": "Livers, simulated breath-hold failure",
}
SLICED = {
    "paper slices": "Heads, jumps",
    "liver slices": "Livers, breathing",
    "head breath slices": "Heads, breathing",
}
ORDER = ("input", "best blur", "moconet", "drcyclegan", "fast", "default")


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]

    def markdown(self) -> str:
        lines = [self.header, ["---"] * len(self.header), *self.rows]
        return f"### {self.title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def write_page(results: Results, hardware: str, folder: Path) -> None:
    sections = [
        (_suite_table(title, results[suite]), results[suite])
        for suite, title in SIMULATED.items()
        if suite in results
    ]
    if "real" in results:
        sections.append((_real_table(results["real"]), results["real"]))
    sliced, sweep = _sliced_table(results), _sweep_table(results)
    template = TEMPLATES.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    page = template.render(
        title="Benchmark",
        hardware=hardware,
        sections=sections,
        columns=[*ORDER, "truth"],
        sliced=sliced,
        sweep=sweep,
        sweep_plot=_sweep_plot(results) if sweep.rows else None,
    )
    tables = [*(table for table, _ in sections), sliced, sweep]
    with Staging() as staging:
        staging.place_for(folder / "index.html").write_text(page, "utf-8")
        text = "\n".join(table.markdown() for table in tables if table.rows)
        staging.place_for(folder / "tables.md").write_text(text, "utf-8")


def _methods(suite: Suite) -> list[str]:
    """Those that were measured on every case, so that all means are over the same cases."""
    shared = set.intersection(*(set(records) for records in suite.values())) - {"truth"}
    return [name for name in ORDER if name in shared] + sorted(shared - set(ORDER))


def _mean(suite: Suite, method: str, value: Callable[[Record], float]) -> float:
    return fmean(value(records[method]) for records in suite.values())


def _error(record: Record) -> float:
    return float(record["percentage_error"])


def _edges(record: Record) -> float:
    return float(record["edge_strength"] / record["reference_edge_strength"])


def _left(suite: Suite, method: str) -> tuple[float, float]:
    """The mean error over the input's mean error, and the worst such ratio of one case."""
    ratios = [_error(case[method]) / max(_error(case["input"]), 1e-9) for case in suite.values()]
    return _mean(suite, method, _error) / max(_mean(suite, "input", _error), 1e-9), max(ratios)


def _suite_table(title: str, suite: Suite) -> Table:
    rows = [
        [
            method,
            f"{_mean(suite, method, _error):.2f}",
            *(f"{ratio:.3f}" for ratio in _left(suite, method)),
            f"{_mean(suite, method, lambda record: record['ssim']):.3f}",
            f"{_mean(suite, method, _edges):.2f}",
            f"{_mean(suite, method, lambda record: record['seconds']):.0f}",
        ]
        for method in _methods(suite)
    ]
    header = ["Method", "Error, %", "Left", "Worst", "SSIM", "Edges", "Seconds"]
    return Table(f"{title} ({len(suite)} cases)", header, rows)


def _real_table(suite: Suite) -> Table:
    measures = {"niqe": "NIQE", "edge_strength": "edge strength", "percentage_error": "error, %"}
    methods = _methods(suite)
    rows = [
        [name, label, *(f"{case[method][key]:.2f}" for method in methods)]
        for name, case in suite.items()
        for key, label in measures.items()
        if all(case[method][key] is not None for method in methods)
    ]
    return Table("Real motion", ["Scan", "Measure", *methods], rows)


def _sliced_table(results: Results) -> Table:
    suites = {title: results[name] for name, title in SLICED.items() if name in results}
    every = {
        f"{title} {name}": case for title, suite in suites.items() for name, case in suite.items()
    }

    def cell(suite: Suite, method: str) -> str:
        left, worst = _left(suite, method)
        return f"{_mean(suite, method, _error):.2f} ({left:.3f}, {worst:.2f})"

    return Table(
        "The 2D networks on more cases: error in % (left, worst)",
        ["Method", *(f"{title} ({len(suite)})" for title, suite in suites.items())],
        [
            [method, *(cell(suite, method) for suite in suites.values())]
            for method in (_methods(every) if every else [])
        ],
    )


def _sweep_errors(results: Results, size: int, line: int) -> list[float]:
    suite = results.get(sweep_name(size, line))
    if not suite or "moconet" not in _methods(suite):
        return []
    return [_mean(suite, method, _error) for method in ("input", "moconet")]


def _sweep_table(results: Results) -> Table:
    rows = [
        [str(size), str(line), *(f"{error:.2f}" for error in errors)]
        for size in SIZES
        for line in DISTANCES
        if (errors := _sweep_errors(results, size, line))
    ]
    header = ["Size, mm and degrees", "Lines from the centre", "Input error, %", "MoCoNet error, %"]
    return Table("MoCoNet against the size and time of one movement", header, rows)


def _sweep_plot(results: Results) -> str:
    figure, (by_size, by_line) = new_figure(2, height=3)
    for panel, values, points in (
        (by_size, SIZES, [(size, USUAL_DISTANCE) for size in SIZES]),
        (by_line, DISTANCES, [(USUAL_SIZE, line) for line in DISTANCES]),
    ):
        before, after = zip(*(_sweep_errors(results, *point) for point in points), strict=True)
        panel.plot(values, before, "o-", color=ORANGE, label="input")
        panel.plot(values, after, "o-", color=BLUE, label="MoCoNet")
        panel.set(ylabel="Error, %", ylim=(0, None), xticks=values)
    by_size.set_xlabel(f"Size in mm and degrees, {USUAL_DISTANCE} lines from the centre")
    by_line.set_xlabel(f"Lines from the centre of k-space, at {USUAL_SIZE} mm and degrees")
    by_line.legend(frameon=False)
    return figure_uri(figure)
