import os
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool

import pytest
from support.scans import phantom, save_dicom, save_nifti

from holdstill.api.outputs import Outputs
from holdstill.io import find_scans
from holdstill.workflows import pool, remote, resources
from holdstill.workflows.tasks import Result, Settings, Task


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Runs four scans on a made-up machine; gives the results, the threads and the crowding."""
    for name in "abcd":
        save_nifti(tmp_path / f"{name}.nii")
    tasks = [Task(scan.location.stem, scan, Outputs(), None) for scan in find_scans(tmp_path)]
    threads, crowding, real_wait = [], [], pool.wait

    class Worker:
        def __init__(self, **options):
            threads.append(options["threads"])

        def submit(self, function, task, *arguments):
            future = Future()
            if function is remote.work and task.name == "c":
                future.set_exception(BrokenProcessPool())
            else:
                future.set_result(function is remote.work and Result.problem(task, "skipped", ""))
            return future

        def stop(self):
            pass

    def wait(running, **options):
        crowding.append(len(running))
        return real_wait(running, **options)

    def run(jobs, cores, memory):
        monkeypatch.setattr(resources, "usable_cores", lambda: cores)
        monkeypatch.setattr(resources, "usable_memory", lambda: memory)
        results = pool.run_locally(tasks, Settings(), jobs)
        return {one.task.name: one.status for one in results}, threads, max(crowding)

    monkeypatch.setattr(pool, "Worker", Worker)
    monkeypatch.setattr(pool, "wait", wait)
    monkeypatch.setattr(resources, "memory_for", lambda scan: 4e9)
    return run


@pytest.mark.parametrize(
    ("jobs", "cores", "memory", "threads", "at_once"),
    [
        (2, 8, 64e9, [4, 4], 2),
        (16, 3, 64e9, [1, 1, 1], 3),
        (4, 4, 11e9, [1, 1, 1, 1], 2),
        (4, 4, 1e9, [4], 1),
    ],
)
def test_cores_and_memory_are_not_oversubscribed(machine, jobs, cores, memory, threads, at_once):
    assert machine(jobs, cores, memory)[1:] == (threads, at_once)


def test_a_scan_that_kills_every_worker_fails_alone(machine):
    statuses, _, _ = machine(2, 2, 64e9)
    assert statuses == {"a": "skipped", "b": "skipped", "c": "failed", "d": "skipped"}


def test_a_worker_keeps_to_its_threads(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    worker = pool.Worker(threads=3)
    assert worker.submit(os.getenv, "OMP_NUM_THREADS").result() == "3"
    worker.stop()


def test_memory_is_estimated_from_headers(tmp_path):
    save_nifti(tmp_path / "a.nii.gz")
    save_dicom(tmp_path / "b")
    (tmp_path / "c.mgz").write_bytes(b"broken")
    nifti, dicom, broken = map(resources.memory_for, find_scans(tmp_path))
    assert nifti == dicom >= phantom().size * resources.BYTES_PER_VOXEL
    assert broken == 0


@pytest.mark.parametrize(
    ("membership", "file"),
    [
        ("0::/job/step", "job/memory.max"),
        ("4:memory:/job/step", "memory/job/memory.limit_in_bytes"),
    ],
)
def test_a_cluster_job_s_memory_limit_counts(tmp_path, monkeypatch, membership, file):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text("1000000\n")
    (tmp_path / "cgroup").write_text(f"9:cpu,cpuacct:/other\n{membership}\n")
    monkeypatch.setattr(resources, "_CONTROL_GROUPS", tmp_path)
    monkeypatch.setattr(resources, "_MEMBERSHIP", tmp_path / "cgroup")
    assert resources.usable_memory() == 1_000_000
