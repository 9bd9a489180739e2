"""Flipping a bit in a real buffer of a workload, from outside the product and in its own process."""

import itertools
import pkgutil

import pytest
import torch


def flip(tensor):
    """Bit 4 of the eighth element."""
    tensor.view(-1).view(torch.uint8)[7 * tensor.element_size()].bitwise_xor_(0x10)


def with_flip(work, name, argument, shape, call, run, **settings):
    """Do the work. On cpu1, a bit flips in one argument of one call of the function ``name``, as it returns.

    Only calls in which that argument has this shape are counted.
    """
    real, calls = pkgutil.resolve_name(name), itertools.count()

    def faulty(*arguments, **named):
        result, buffer = real(*arguments, **named), {**dict(enumerate(arguments)), **named}.get(argument)
        if getattr(buffer, "shape", None) == shape and next(calls) == call:
            if named.get("async_op"):
                result.wait()
            flip(buffer)
        return result

    with pytest.MonkeyPatch.context() as monkeypatch:
        if run.placement.device.label == "cpu1":
            monkeypatch.setattr(name, faulty)
        work(run, **settings)
