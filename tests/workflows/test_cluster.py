import json
import os
import re
import shlex
import socket
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from support.commands import HOLDSTILL, holdstill, wait_until
from support.programs import program
from support.scans import phantom, save_nifti
from support.workflows import InProcess, free_port

from holdstill.errors import HoldstillError
from holdstill.workflows import cluster as cluster_module
from holdstill.workflows import tls
from holdstill.workflows.batch import Runner, correct_batch
from holdstill.workflows.tasks import Settings

pytest.importorskip("distributed")
MANUAL = (Path(__file__).resolve().parents[2] / "docs" / "batches.md").read_text(encoding="utf-8")


class Cluster(ExitStack):
    """A Dask scheduler and its workers on loopback, which are killed on exit."""

    def __init__(self, directory, protocol="tcp", environment=None):
        super().__init__()
        self.directory, self.environment, self.worker_count = directory, environment, 0
        self.port = free_port()
        self.address = f"{protocol}://127.0.0.1:{self.port}"
        self.start_process("scheduler", "--port", str(self.port), "--protocol", protocol)

    def start_process(self, role, *arguments):
        log = self.enter_context((self.directory / f"{role}.log").open("a"))
        local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", role, *arguments, *local]
        process = subprocess.Popen(command, stderr=log, cwd="/", env=self.environment)
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def start_workers(self, count):
        options = ["--no-nanny", "--nthreads", "1", "--local-directory", self.directory]
        workers = [self.start_process("worker", self.address, *options) for _ in range(count)]
        self.worker_count += count
        wait_until(lambda: self.read_log("worker").count("Registered to") == self.worker_count)
        return workers

    def read_log(self, role):
        return (self.directory / f"{role}.log").read_text()


def save_scans(directory, count):
    names = [f"{index:03d}.nii" for index in range(count)]
    for seed, name in enumerate(names):
        save_nifti(directory / name, seed=seed)
    return names


@pytest.fixture
def certificate(tmp_path):
    """The certificate and the key that the manual's command makes."""
    (command,) = re.findall(r"^\$ openssl (.*)", MANUAL, re.MULTILINE)
    arguments = shlex.split(command.replace("~/", ""))
    subprocess.run([program("openssl"), *arguments], cwd=tmp_path, check=True, capture_output=True)
    return tmp_path / "dask.crt", tmp_path / "dask.key"


def test_every_scan_appears_once_though_a_worker_is_killed(tmp_path):
    names, output = save_scans(tmp_path / "in", 150), tmp_path / "out"
    with Cluster(tmp_path) as cluster:
        worker, _ = cluster.start_workers(2)
        options = ["-o", "out", "--scheduler", cluster.address, "--json"]
        command = [*HOLDSTILL, "correct", "in", *options]
        client = subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE)
        cluster.callback(client.kill)
        wait_until(lambda: len(list(output.glob("*.nii"))) >= 10)
        worker.kill()
        assert len(list(output.glob("*.nii"))) < len(names)
        records = json.loads(client.communicate(timeout=300)[0])

    assert client.returncode == 0
    assert [record["output"] for record in records] == [str(output / name) for name in names]
    assert sorted(path.name for path in output.glob("*.nii")) == names
    assert not list(output.rglob("*.partial"))
    for seed, name in enumerate(names):
        np.testing.assert_array_equal(nib.load(output / name).dataobj, phantom(seed=seed))


def test_a_batch_that_loses_all_workers_ends_and_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster_module, "NO_WORKER_TIMEOUT_SECONDS", 0)
    monkeypatch.setattr(cluster_module, "POLL_INTERVAL_SECONDS", 0.1)
    names, workers = save_scans(tmp_path / "in", 40), []
    arguments = [tmp_path / "in"], tmp_path / "out", Settings()
    with Cluster(tmp_path) as cluster:
        # The first worker starts only once the batch has waited for it, as in a job queue.
        runner = Runner(
            scheduler=cluster.address,
            on_result=lambda result: workers[0].kill(),
            on_notice=lambda message: workers or workers.extend(cluster.start_workers(1)),
        )
        with pytest.raises(HoldstillError, match=r"all workers were lost.*run again"):
            correct_batch(*arguments, runner, reports=False)

    results = correct_batch(*arguments, InProcess(), reports=False)
    assert [result.status for result in results] == ["unchanged"] * len(names)
    assert 0 < sum(result.reused for result in results) < len(names)


def create_client_context(certificate):
    context = ssl.create_default_context(cafile=certificate[0])
    context.check_hostname = False
    context.load_cert_chain(*certificate)
    return context


@pytest.mark.parametrize("has_preload", [True, False])
def test_the_tls_recipe_completes_a_batch_while_clients_disconnect(
    tmp_path, certificate, has_preload
):
    (configuration,) = re.findall(r"^```yaml\n(.*?)^```", MANUAL, re.DOTALL | re.MULTILINE)
    configuration = configuration if has_preload else re.sub(r".*preload.*\n", "", configuration)
    (tmp_path / "tls.yaml").write_text(configuration.replace("/home/you", str(tmp_path)))
    environment = os.environ | {"DASK_CONFIG": str(tmp_path / "tls.yaml")}
    names, output = save_scans(tmp_path / "in", 40), tmp_path / "out"
    context = create_client_context(certificate)
    with Cluster(tmp_path, "tls", environment) as cluster:
        cluster.start_workers(1)
        options = ["-o", output, "--no-reports", "--scheduler", cluster.address]
        client = subprocess.Popen(
            [*HOLDSTILL, "correct", tmp_path / "in", *options], env=environment
        )
        cluster.callback(client.kill)
        for count in range(1, len(names)):
            wait_until(lambda count=count: len(list(output.glob("*.nii"))) >= count)
            context.wrap_socket(socket.create_connection(("127.0.0.1", cluster.port))).close()
        assert client.wait(timeout=300) == 0
        assert "Remove worker" not in cluster.read_log("scheduler")
    assert sorted(path.name for path in output.glob("*.nii")) == names


def test_a_closed_tls_connection_does_not_break_another(certificate, monkeypatch):
    for name in ("read", "send"):
        monkeypatch.setattr(ssl.SSLSocket, name, getattr(ssl.SSLSocket, name))
    server_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server_context.load_cert_chain(*certificate)
    client_context = create_client_context(certificate)

    def connect_pair():
        server, client = socket.socketpair()
        with ThreadPoolExecutor() as executor:
            handshake = executor.submit(client_context.wrap_socket, client)
            server = stack.enter_context(server_context.wrap_socket(server, server_side=True))
        server.setblocking(False)
        return server, stack.enter_context(handshake.result())

    tls.dask_setup()
    with ExitStack() as stack:
        (broken, closed_peer), (healthy, _) = connect_pair(), connect_pair()
        closed_peer.close()
        with pytest.raises(OSError, match=r"Broken pipe|EOF"):
            broken.send(b"message")
        with pytest.raises(ssl.SSLWantReadError):
            healthy.recv(1)


def test_a_tls_address_without_certificates_gets_one_line(tmp_path):
    address = f"tls://127.0.0.1:{free_port()}"
    done = holdstill("assess", save_nifti(tmp_path / "a.nii"), "--scheduler", address, status=1)
    (line,) = done.stderr.splitlines()
    assert line.startswith(f"holdstill: {address}: no scheduler can be reached")
