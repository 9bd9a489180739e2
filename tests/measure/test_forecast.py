import pytest
from modelled_time import TARGETS, Model


@pytest.mark.parametrize("level", TARGETS, ids=str)
def test_the_modelled_run_meets_its_target_and_the_forecasts_agree(bare_node, data, monkeypatch, level):
    for name, value in bare_node.build(8).infiniband(8).env.items():
        monkeypatch.setenv(name, value)
    model = Model(level)
    assert round(model.total) <= TARGETS[level]
    assert model.listed == pytest.approx(model.total, rel=0.15)
    assert model.bar_error() < 0.15
