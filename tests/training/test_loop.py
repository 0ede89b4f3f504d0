import json
import socket
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file
from support.commands import HOLDSTILL, holdstill, wait_until
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from holdstill.errors import HoldstillError
from holdstill.io.atomic import Staging
from holdstill.networks.folder import load_model
from holdstill.training.output import claim
from holdstill.training.run import prepare, train


def checkpoints(folder):
    return sorted(folder.glob("checkpoints/step-*"))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*.safetensors")}


@pytest.mark.parametrize(
    ("method", "changes"),
    [
        ("default", {"steps": 4}),
        ("predictor", {}),
        ("moconet", {}),
        ("moconet", {"muon": True}),
        ("drcyclegan", {}),
        ("drcyclegan", {"sum_loss": False, "clean_artefacts": True, "simulated_pairs": True}),
    ],
)
def test_every_weight_learns_and_the_whole_state_is_resumed(tiny, method, changes):
    options = tiny(method, **changes)
    loop = prepare(options, print)
    weights = {n: w for n, w in loop.objective.networks.named_parameters() if w.requires_grad}
    start = {name: weight.detach().clone() for name, weight in weights.items()}
    loop.run(print)

    idle = [n for n, w in weights.items() if torch.equal(w, start[n])]
    assert len(idle) <= len(start) // 10, idle  # at this width a few ReLUs are dead from the start
    assert load_model(options.output).method == method.replace("predictor", "default")
    resumed = prepare(replace(options, steps=options.steps + 1), print)
    torch.testing.assert_close(resumed.learner.state(), loop.learner.state(), atol=0, rtol=0)
    assert resumed.run(print).step == options.steps + 1


def test_training_lowers_the_error_on_unseen_people_and_logs_it(tiny):
    options = tiny(steps=120, width=4, learning_rate=0.003)
    record = train(options)
    log = EventAccumulator(str(options.output / "logs")).Reload()
    errors = [event.value for event in log.Scalars("held out/error left")]
    assert errors[-1] < 0.7 * errors[0]
    assert record.best_score == pytest.approx(min(errors))
    assert log.Tags()["images"] == ["moved, corrected, still", "feature maps"]
    assert len(checkpoints(options.output)) == 2


def test_the_same_seed_gives_the_same_weights(tiny, tmp_path):
    loops = [prepare(tiny(output=tmp_path / "a"), print)]
    loops[0].run(print)
    loops.append(prepare(tiny(output=tmp_path / "b"), print))
    loops[1].run(print)
    torch.testing.assert_close(*(loop.learner.state() for loop in loops), atol=0, rtol=0)


def test_minutes_stop_a_run_before_its_steps(tiny):
    assert train(tiny(steps=10**9, minutes=1e-9)).step == 1


def test_fine_tuning_starts_from_the_shipped_model_and_never_ends_worse(tiny):
    options = tiny("default", width=None, fine_tune="default", steps=1, learning_rate=20.0)
    assert train(options).best_step == 0
    torch.testing.assert_close(load_model(options.output).state_dict(), load_model().state_dict())
    with pytest.raises(HoldstillError, match="is a default model, not moconet"):
        train(tiny(width=None, fine_tune="default"))


def test_divergence_is_reported_and_loses_nothing(tiny):
    options = tiny()
    train(options)
    before = contents(options.output)
    with pytest.raises(HoldstillError, match=r"diverged.*--learning-rate"):
        train(replace(options, steps=50, learning_rate=1e6))
    assert contents(options.output) == before
    assert train(replace(options, steps=4)).step == 4


@pytest.mark.parametrize("damage", [lambda old: old[:100], lambda old: old[:-8] + b"overlaid"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(tiny, damage):
    options, notes = tiny(), []
    train(options)
    newest = checkpoints(options.output)[-1]
    newest.write_bytes(damage(newest.read_bytes()))
    train(replace(options, steps=3), note=notes.append)
    assert f"{newest}: the checkpoint is damaged" in notes[1]
    assert notes[2] == "Resuming from step 1."

    for path in checkpoints(options.output):
        path.write_bytes(damage(path.read_bytes()))
    before = contents(options.output)
    with pytest.raises(HoldstillError, match="every checkpoint is damaged"):
        train(replace(options, steps=9))
    assert contents(options.output) == before


def test_a_run_clears_what_a_killed_one_was_writing(tmp_path):
    for name in ("weights.safetensors", "checkpoints/step-000000007.safetensors"):
        Staging().place_for(tmp_path / name).write_bytes(b"half")
    with claim(tmp_path, 0):
        assert not list(tmp_path.rglob("*.partial"))


def test_other_files_other_settings_and_a_second_run_are_refused(tiny, folders):
    with pytest.raises(HoldstillError, match="not a training run"):
        train(tiny(output=folders / "clean"))
    train(tiny())
    with pytest.raises(HoldstillError, match="other settings"):
        train(tiny(width=4))
    with claim(tiny().output, 2), pytest.raises(HoldstillError, match="another run"):
        train(tiny(steps=3))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"steps": 0}, "--steps must be a positive"),
        ({"minutes": float("nan")}, "--minutes must be a positive"),
        ({"crop": 40}, "multiple of 16"),
        ({"critic_steps": 1}, "does not apply to moconet"),
        ({"fine_tune": "moconet"}, "--width cannot change"),
    ],
)
def test_senseless_options_are_refused(tiny, changes, cause):
    with pytest.raises(HoldstillError, match=cause):
        tiny(**changes)


def test_the_command_resumes_after_a_kill(folders, tmp_path):
    words = ["train", "moconet", "--clean", folders / "clean", "-o", tmp_path / "model"]
    words += ["--width", 2, "--crop", 32, "--device", "cpu"]
    with subprocess.Popen([*HOLDSTILL, *map(str, words), "--steps", "300"]) as process:
        wait_until(lambda: checkpoints(tmp_path / "model"))
        process.kill()
    reached = int(checkpoints(tmp_path / "model")[-1].stem.removeprefix("step-"))
    done = holdstill(*words, "--steps", reached + 1)
    assert f"Resuming from step {reached}." in done.stderr
    assert f"of {reached + 1}." in done.stderr


TWO_PROCESSES = """
import os, sys
from pathlib import Path
from safetensors.torch import save_file
from holdstill.training.options import Options
from holdstill.training.run import prepare

scans, folder = map(Path, sys.argv[1:])
options = Options("drcyclegan", scans / "clean", folder / "model", scans / "corrupted", steps=2,
                  width=2, crop=64, batch=1, phase_axis="AP", device="cpu")
loop = prepare(options, print)
loop.run(lambda status: None)
state = {**loop.learner.state(), "batch": loop.objective.draw(0)[0]}
save_file({name: t.contiguous() for name, t in state.items()}, folder / os.environ["RANK"])
"""


def test_two_processes_see_different_examples_and_keep_the_same_weights(folders, tmp_path):
    (tmp_path / "script.py").write_text(TWO_PROCESSES)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    script = [tmp_path / "script.py", folders, tmp_path]
    command = [sys.executable, "-m", "torch.distributed.run", *launch, *script]
    done = subprocess.run(command, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert done.stdout.count("holds the best model") == 1
    first, second = (load_file(tmp_path / rank) for rank in "01")
    assert not torch.equal(first.pop("batch"), second.pop("batch"))
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    config = json.loads((tmp_path / "model" / "config.json").read_text())
    assert config["training"]["processes"] == 2


@pytest.mark.parametrize("method", ["default", "predictor", "moconet", "drcyclegan"])
def test_mixed_precision_gives_the_losses_of_single_precision(tiny, method):
    losses = []
    for mixed in (False, True):
        learner = prepare(tiny(method), print).learner
        learner.mixed_precision = mixed
        losses.append(learner.step(0, 0.0))
    torch.testing.assert_close(*losses, rtol=0.05, atol=0.01)


@pytest.mark.parametrize(("device", "graph"), [("cpu", False), ("cuda", False), ("cuda", True)])
@pytest.mark.parametrize("method", ["default", "predictor", "moconet", "drcyclegan"])
def test_steps_follow_the_learning_rate(tiny, method, device, graph):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs CUDA")
    options = replace(
        tiny(method, muon=method not in ("default", "predictor")), device=device, cuda_graph=graph
    )
    learner = prepare(options, print).learner
    weight = next(w for w in learner.objective.model.parameters() if w.requires_grad)
    for step in range(6):
        before = weight.detach().clone()
        learner.step(step, 0.0)
    assert not torch.equal(weight, before)
    before = weight.detach().clone()
    learner.step(6, 1.0)  # at the end of a run the rate is zero
    assert torch.equal(weight, before)
