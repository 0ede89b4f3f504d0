"""Build the benchmark page: python -m benchmarks CLEAN_DIR REAL_MOTION_DIR"""

import json
from pathlib import Path
from typing import Annotated

import torch
import typer

from benchmarks import cases, methods
from benchmarks.page import Results, write_page
from holdstill.cli.console import note
from holdstill.cli.options import Device
from holdstill.io.atomic import Staging
from holdstill.networks.devices import choose_device


def main(
    clean: Annotated[Path, typer.Argument(help="Still heads, and livers named *liver*.")],
    real: Annotated[Path, typer.Argument(help="Scans named *_moved, some with a *_rescan.")],
    output: Annotated[Path, typer.Option("--output", "-o")] = Path("build/benchmark"),
    count: Annotated[int, typer.Option(min=1, help="Whole-volume cases in each suite.")] = 3,
    slice_count: Annotated[int, typer.Option(min=1, help="Cases for the 2D networks alone.")] = 12,
    models: Annotated[
        Path | None, typer.Option(help="Holds model folders: moconet, drcyclegan and variants.")
    ] = None,
    redo: Annotated[
        list[str] | None, typer.Option(help="Measure this method again; repeatable.")
    ] = None,
    skip: Annotated[
        list[str] | None, typer.Option(help="Measure nothing new of this method; repeatable.")
    ] = None,
    device: Device = "auto",
) -> None:
    """Measure whatever the output folder's results.json lacks, and write index.html."""
    where = choose_device(device)
    simple: dict[str, methods.Method] = {"input": methods.unchanged, "best blur": methods.best_blur}
    ours = {
        name: methods.with_model("default", where, name == "fast") for name in ("fast", "default")
    }
    folders = sorted(path.parent for path in models.glob("*/config.json")) if models else []
    trained = {folder.name: methods.with_model(folder, where) for folder in folders}
    papers = {name: trained[name] for name in ("moconet", "drcyclegan") if name in trained}

    heads, livers = cases.heads_and_livers(clean)
    whole = [
        *cases.simulated("paper", heads, cases.paper, count, where),
        *cases.simulated("torchio", heads, cases.torchio_motion, count, where),
        *cases.simulated("breath", livers, cases.breath, count, where),
        *cases.real(real, where),
    ]
    sliced = [
        *cases.simulated("paper slices", heads, cases.paper, slice_count, where),
        *cases.simulated("liver slices", livers, cases.breath, slice_count, where),
        *cases.simulated("head breath slices", heads, cases.breath, slice_count // 2, where),
    ]
    plan = [(case, simple | trained, False) for case in sliced if trained]
    if "moconet" in trained:
        swept = {"input": methods.unchanged, "moconet": trained["moconet"]}
        plan += [(case, swept, False) for case in cases.sweeps(heads, where)]
    plan += [(case, simple | papers | ours, True) for case in whole]

    store = output / "results.json"
    results: Results = json.loads(store.read_bytes()) if store.exists() else {}
    for suite in results.values():
        for name, records in suite.items():
            suite[name] = {key: value for key, value in records.items() if key not in (redo or [])}
    for case, contenders, in_full in plan:
        records = results.setdefault(case.suite, {}).setdefault(case.name, {})
        wanted = [name for name in contenders if name not in records and name not in (skip or [])]
        if wanted:
            note(f"{case.suite}, {case.name}: {', '.join(wanted)}")
            images = case.make() if in_full else methods.few_slices(case.make())
            for name in wanted:
                records[name] = methods.measure(contenders[name], images, in_full=in_full)
            if in_full and images.truth is not None:
                records["truth"] = methods.picture(images.truth, images)
            with Staging() as staging:
                staging.place_for(store).write_text(json.dumps(results), "utf-8")

    hardware = torch.cuda.get_device_name(where) if where.type == "cuda" else where.type
    write_page(results, f"{hardware}, threads: {torch.get_num_threads()}", output)
    print(output / "index.html")


if __name__ == "__main__":
    typer.run(main)
