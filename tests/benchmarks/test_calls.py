from typing import get_args

import pytest

from benchmarks.calls import misses, tables
from benchmarks.calls.pairs import Samples
from provider_drift._records import Cause


def test_each_cause_has_a_workload_that_gets_it():
    samples = tables.measure_causes(pair_count=2, scale=1)
    expected = {cause: {cause: 2} for cause in get_args(Cause.__value__)} | {"hit": {None: 2}}
    assert {name: each.cause_counts for name, each in samples.items()} == expected


def test_workload_with_another_cause_is_rejected(monkeypatch):
    monkeypatch.setattr(misses, "WORKLOADS", {"expired": misses.WORKLOADS["cold"]})
    with pytest.raises(RuntimeError, match="expected the cause expired"):
        tables.measure_causes(pair_count=2, scale=1)


def test_cells_have_the_mean_cpu_and_the_percentiles_of_added_latency():
    cpu = Samples(cpu_pairs=[(0.001, 0.0012), (0.003, 0.0036)])
    latency = Samples(latency_pairs=[(1, 1 + index / 1000) for index in range(101)])
    assert (cpu + latency).format_cells() == ["400 ± 200", "2,000", "0.20", "50.0", "99.0", "1.0"]
