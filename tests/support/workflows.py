"""What the tests of batches, BIDS and the node share."""

import socket

from holdstill.workflows import worker


class InProcess:
    """A runner without worker processes, each of which takes seconds to start."""

    def run(self, tasks, settings):
        digest = worker.prepare(settings)
        return [worker.work(task, settings, digest) for task in tasks]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
