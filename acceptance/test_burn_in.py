import pytest


@pytest.mark.gpu_benchmark(subject="burn_in")
def test_burn_in(measurement):
    """Every result in one phase of the burn-in is correct."""
    assert not measurement.findings
