"""From folders of scans to a model folder."""

from collections.abc import Callable
from dataclasses import replace

import torch
from accelerate import PartialState

from holdstill.networks.devices import choose_device
from holdstill.training.checkpoints import Checkpoints, Record
from holdstill.training.domains import read_domains
from holdstill.training.examples.pairs import read_pairs
from holdstill.training.loop import Loop, Status
from holdstill.training.objectives.base import Data, Objective
from holdstill.training.objectives.default import DefaultObjective
from holdstill.training.objectives.drcyclegan import DRCycleGANObjective
from holdstill.training.objectives.moconet import MoCoNetObjective
from holdstill.training.objectives.predictor import PredictorObjective
from holdstill.training.options import Method, Options
from holdstill.training.output import CHECKPOINTS, check_folder
from holdstill.training.scans import Note, TrainingScan, hold_out, read_folder, subjects

OBJECTIVES: dict[Method, type[Objective]] = {
    "default": DefaultObjective,
    "predictor": PredictorObjective,
    "moconet": MoCoNetObjective,
    "drcyclegan": DRCycleGANObjective,
}


def train(
    options: Options, *, note: Note = print, watch: Callable[[Status], None] = lambda status: None
) -> Record:
    """Train, or resume. Under torchrun every process calls this, and only the first speaks."""
    return prepare(options, note).run(watch)


def prepare(options: Options, note: Note) -> Loop:
    """Read and split the scans, and build the networks."""
    options = replace(options, output=check_folder(options.output))
    device = choose_device(options.device)
    processes = PartialState(cpu=device.type == "cpu")
    if processes.num_processes > 1:
        device = processes.device
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)
    note = note if processes.is_main_process else lambda line: None

    options = _select_resumed_method(options, note)
    data = read_data(options, device, note)
    counts = (
        f"{name.replace('_', ' ')} {len(scans)} ({len(subjects(scans, 0))})"
        for name, scans in vars(data).items()
        if scans
    )
    note(f"Scans (people): {', '.join(counts)}. Training on {device}.")
    torch.manual_seed(options.seed)  # every process starts from the same weights
    return Loop(OBJECTIVES[options.method](options, data, device), processes, note)


def read_data(options: Options, device: torch.device, note: Note) -> Data:
    """Read the scans and pairs that `options` names, and hold out a tenth of the subjects."""
    data = Data([], [], [])
    if options.clean:
        corrupted: list[TrainingScan] = []
        if options.method == "drcyclegan":
            clean, corrupted = read_domains(options, device, note)
        else:
            clean = read_folder(options.clean, note)
        data = Data(*hold_out(clean, options.seed, options.clean), corrupted)
    if not options.paired:
        return data
    all_pairs = read_pairs(options.paired, options.phase_axis, device, note)
    pairs, held_out_pairs = hold_out(all_pairs, options.seed, options.paired)
    # A subject can be in both directories. The split of the pairs then applies to all their scans.
    paired_subjects = {pair.subject for pair in all_pairs}
    clean, held_out = (
        [scan for scan in scans if scan.subject not in paired_subjects]
        + [pair.still for pair in split]
        for scans, split in ((data.clean, pairs), (data.held_out, held_out_pairs))
    )
    return Data(clean, held_out, [], pairs, held_out_pairs)


def _select_resumed_method(options: Options, note: Note) -> Options:
    """Resume a `train default` run from before the restorer as the predictor run that it is."""
    if options.method != "default":
        return options
    checkpoint = Checkpoints(options.output / CHECKPOINTS).load(lambda line: None)
    identity = checkpoint[0].identity if checkpoint else {}
    if identity.get("method") != "default" or "restorer_width" in identity:
        return options
    note(
        f"{options.output}: contains a run without a restorer, which resumes as `train predictor`."
    )
    return replace(options, method="predictor")
