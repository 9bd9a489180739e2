"""Made-up verdicts on clusters, for the tests of what shows them. They judge nothing."""

import random

from pytest_gpuaccept.evaluate.verdict import rejection
from pytest_gpuaccept.model.fabric import (
    CLUSTER,
    Cluster,
    Member,
    Point,
    Rail,
    RailFigures,
    Training,
    Trial,
    Work,
)
from pytest_gpuaccept.model.findings import FABRIC, error
from pytest_gpuaccept.model.verdict import Verdict

BETWEEN = error("links", "groups are fast alone and slow together", FABRIC, None)


def names(count):
    return [f"gpu{number:04}" for number in range(count)]


def passed(nodes):
    return [Verdict(node, {"fabric/allreduce_busbw": 380.0}, [], level="quick") for node in nodes]


def cluster_of(nodes, finding=None, slow=(), adapter="mlx5_"):
    """Each node has met its two neighbours. Those in `slow` have a rail 3 at half speed."""
    noise = random.Random(1)
    ends = tuple(Rail(f"gpu{index}", f"{adapter}{index}") for index in range(8))
    rails = {
        node: [
            RailFigures(24.0 if node in slow and index == 3 else noise.uniform(47, 49), 12.5)
            for index in range(8)
        ]
        for node in nodes
    }
    trials = [
        Trial(
            pair,
            Work.PAIR,
            8,
            {"allreduce": 190.0 if set(pair) & set(slow) else noise.uniform(375, 385)},
            tuple(rails[pair[0]]),
        )
        for pair in zip(nodes, [*nodes[1:], nodes[0]], strict=True)
    ]
    trials.append(
        Trial(tuple(nodes), Work.TRAINING, 8, training=Training(9e4, 4e15, 11.8, 9.1, (0.5,) * len(nodes)))
    )
    sizes = [2**power for power in range(1, len(nodes).bit_length())]
    scaling = [
        *(
            Point(size, name, 150.0 if finding and size == sizes[-1] else 370.0, 380.0, 304.0)
            for name in ("allreduce", "allgather", "alltoall")
            for size in sizes
        ),
        Point(1, "training", 50_000.0, efficiency=1.0, share_of_peak=0.42),
        Point(len(nodes), "training", 47_000.0 * len(nodes), efficiency=0.94, share_of_peak=0.395),
    ]
    return Cluster(
        verdict=rejection(CLUSTER, finding) if finding else Verdict(CLUSTER, {}, []),
        members=[Member(node, "H100", 8, (400.0,) * 8, rails=ends) for node in nodes],
        trials=trials,
        accepted=[node for node in nodes if node not in slow],
        usual_pair=380.0,
        expected_pair=388.0,
        pair_limit=310.0,
        rails=rails,
        expected_rail=48.5,
        rail_limit=39.0,
        scaling=scaling,
        rounds=5,
    )
