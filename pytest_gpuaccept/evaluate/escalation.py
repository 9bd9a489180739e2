"""Moving a fault that has come back up to the next action."""

from collections.abc import Sequence
from dataclasses import replace

from pytest_gpuaccept.catalog.registry import fault_type
from pytest_gpuaccept.model.faults import Action
from pytest_gpuaccept.model.observation import Observation
from pytest_gpuaccept.model.parts import is_shared
from pytest_gpuaccept.model.past import Advised
from pytest_gpuaccept.model.verdict import Cause

LADDER = (Action.RESET, Action.REBOOT, Action.RESEAT, Action.REPLACE)
_ADVICE = {
    Action.REBOOT: "reboot the node",
    Action.RESEAT: "reseat the part",
    Action.REPLACE: "replace the part, or what it is plugged into",
}


def _next(cause: Cause, advised: Advised) -> Action:
    if not advised.followed or advised.action is Action.REPLACE:
        return advised.action  # a rerun alone moves nothing up, and nothing down
    if advised.action is cause.action and (then := fault_type(cause.code).then):
        return then
    return LADDER[LADDER.index(advised.action) + 1]


def _is_shared(cause: Cause, causes: Sequence[Cause], node: Observation) -> bool:
    labels = (part.label for part in node.inventory.parts) if node.inventory else ()
    affected = (target for each in causes if each.code == cause.code for target in each.targets)
    return is_shared(cause.targets[0], affected, labels)


def escalated(cause: Cause, causes: Sequence[Cause], node: Observation, fresh: set[str]) -> Cause:
    """``fresh`` has the details of what this run found itself. What was only carried over has not come back."""
    parts = [node.inventory.part(target) for target in cause.targets] if node.inventory else []
    earlier = [node.past.advised.get((part.id, cause.code or "")) if part else None for part in parts]
    if cause.action not in LADDER or not earlier or None in earlier:
        return cause
    came_back = not fresh.isdisjoint(cause.details)
    steps = [(_next(cause, each) if came_back else each.action, each) for each in earlier if each]
    action, advised = min(steps, key=lambda step: LADDER.index(step[0]))
    if LADDER.index(action) <= LADDER.index(cause.action):
        return cause
    if action is Action.REPLACE and _is_shared(cause, causes, node):
        return cause
    why = (
        f"the fault is back after the {advised.action.value} that was advised on {advised.day}"
        if action is not advised.action
        else f"the fault keeps coming back, as it did on {advised.day}"
    )
    what = (
        "replace the card" if action is Action.REPLACE and cause.action is Action.RESET else _ADVICE[action]
    )
    return replace(cause, action=action, advice=f"{what}: {why}")
