"""One fleet run: the gate on each node, the vote on their digests, then the fabric scan among those that passed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pytest_gpuaccept.fleet.dispatch import Dispatcher, Reply
from pytest_gpuaccept.fleet.progress import Progress
from pytest_gpuaccept.fleet.scanning import Fabric, Scanner
from pytest_gpuaccept.fleet.state import TO_SCAN
from pytest_gpuaccept.fleet.store import Store
from pytest_gpuaccept.fleet.wire import Request
from pytest_gpuaccept.model.fabric import Cluster
from pytest_gpuaccept.report.terminal import headline
from pytest_gpuaccept.wording import printable


@dataclass
class Campaign:
    store: Store
    dispatcher: Dispatcher
    request: Request
    """The request for the gate. Each node gets a copy with its own name."""
    fabric: Fabric | None

    def _request_for(self, node: str) -> Request:
        return replace(self.request, node=node, files=self.request.files | self.store.memory.files_for(node))

    def gate(self, nodes: Sequence[str]) -> None:
        progress = Progress("gate", len(nodes))

        def take(reply: Reply) -> None:
            verdict = self.store.keep(reply, to_scan=bool(self.fabric))
            waits = self.store.state.standing[reply.node] == TO_SCAN
            progress.ended(
                f"{reply.node} passed, and waits for the fabric scan" if waits else headline([verdict])
            )

        try:
            requests = ([self._request_for(node)] for node in nodes)
            self.dispatcher.run(requests, take, progress.show, self.store.keep_checkpoint)
        finally:  # after an interrupt too, so that --rerun-rejected finds the nodes that lost
            for verdict in self.store.keep_vote():
                print(printable(f"after the vote: {headline([verdict])}"), flush=True)

    def scan(self, nodes: Sequence[str]) -> Cluster | None:
        """Run the fabric scan among these nodes. Without one there is no verdict on the cluster."""
        if not self.fabric:
            return None
        cluster = Scanner(self.store, self.dispatcher, self.fabric, nodes).scan()
        self.store.memory.keep_cluster(cluster.verdict)
        return cluster
