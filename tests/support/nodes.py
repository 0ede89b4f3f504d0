"""A running `holdstill serve`, and its peers on loopback."""

import subprocess
from collections import Counter
from contextlib import contextmanager

from pydicom import uid
from pynetdicom import AE, evt
from pynetdicom.sop_class import Verification

from support.commands import HOLDSTILL, wait_until
from support.workflows import free_port


class Node:
    def __init__(self, process, directory):
        self.process, self.spool = process, directory / "spool"
        self._log_path = directory / "node.log"

    @property
    def log(self):
        return self._log_path.read_text()

    def wait_for_log(self, text, count=1):
        try:
            wait_until(lambda: self.log.count(text) >= count or self.process.poll() is not None)
        finally:
            assert self.log.count(text) >= count, self.log

    def wait_until_empty(self):
        wait_until(lambda: not any((self.spool / "series").iterdir()))


@contextmanager
def run_node(directory, port, forward, *options, prefix=()):
    """Run a node and kill it on exit. The spool in `directory` persists; the log is replaced."""
    arguments = ["--port", port, "--forward", forward, "--spool", directory / "spool"]
    command = [*prefix, *HOLDSTILL, "serve", *map(str, [*arguments, "--settle", 0.3, *options])]
    log_path = directory / "node.log"
    with log_path.open("w") as log, subprocess.Popen(command, stderr=log) as process:
        try:
            node = Node(process, directory)
            node.wait_for_log("listens on")
            yield node
        finally:
            process.kill()


class Archive:
    """A Storage SCP that answers a duplicate with status 0x0111."""

    def __init__(self):
        self.port = free_port()
        self.datasets = {}
        self.request_count = 0
        self.get_status = lambda event: 0
        """Called for each new instance, which is stored if the result is 0."""

    @contextmanager
    def listen(self, tls_context=None, sop_class=uid.MRImageStorage, calling_titles=()):
        entity = AE("ARCHIVE")
        entity.require_calling_aet = list(calling_titles)
        entity.add_supported_context(sop_class)
        entity.start_server(
            ("127.0.0.1", self.port),
            block=False,
            evt_handlers=[(evt.EVT_C_STORE, self._on_store)],
            ssl_context=tls_context,
        )
        try:
            yield self
        finally:
            entity.shutdown()

    def get_series_sizes(self):
        datasets = list(self.datasets.values())
        return sorted(Counter(dataset.SeriesInstanceUID for dataset in datasets).values())

    def _on_store(self, event):
        self.request_count += 1
        if event.dataset.SOPInstanceUID in self.datasets:
            return 0x0111
        if (status := self.get_status(event)) == 0:
            event.dataset.file_meta = event.file_meta
            self.datasets[event.dataset.SOPInstanceUID] = event.dataset
        return status


class Site:
    """A scanner that sends to the node, and an archive to which the node forwards."""

    def __init__(self, directory):
        self.directory, self.port, self.archive = directory, free_port(), Archive()

    def run_node(self, *options):
        forward = f"ARCHIVE@127.0.0.1:{self.archive.port}"
        return run_node(self.directory, self.port, forward, *options)

    def associate(self, datasets=(), title="SCANNER", tls_context=None):
        """Propose each SOP class of `datasets` in its own transfer syntax only."""
        entity = AE(title)
        entity.add_requested_context(Verification)
        for context in {(one.SOPClassUID, one.file_meta.TransferSyntaxUID) for one in datasets}:
            entity.add_requested_context(*context)
        tls_args = tls_context and (tls_context, "127.0.0.1")
        return entity.associate("127.0.0.1", self.port, tls_args=tls_args)

    def send_datasets(self, datasets, abort=False, **options):
        """Return the status of each C-STORE response."""
        association = self.associate(datasets, **options)
        statuses = [association.send_c_store(dataset).Status for dataset in datasets]
        if abort:
            association.abort()
        else:
            association.release()
        return statuses
