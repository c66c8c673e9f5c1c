"""The probe's billing and latency findings."""

import json
import time

import pytest

from provider_drift.simulator import Prices, Upstream, published
from tests.cli.commands import run_in_subprocess
from tests.support.client_libraries import requires_anthropic


@pytest.mark.parametrize("options", [[], pytest.param(["--messages"], marks=requires_anthropic)])
@pytest.mark.parametrize("has_prices", [True, False])
@pytest.mark.parametrize("read_price", [0.1, 1.0])
def test_reports_reads_billed_at_input_rate(
    run_probe, start_gateway, monkeypatch, read_price, has_prices, options
):
    if has_prices:
        prices = {"m": {"input": 1, "output": 4, "cache_read": 0.1}}
        monkeypatch.setenv("PROVIDER_DRIFT_PRICES", json.dumps(prices))
    gateway = start_gateway(Upstream("Alder", prices=Prices(cache_read=read_price)))
    result = run_probe(gateway, "--json", "--calls", 20, *options)
    model, is_overbilled = result.first_model, read_price == 1
    expected_usd = sum(call.read_tokens for call in gateway.log) * (read_price - 0.1) / 1e6
    assert result.status == 0
    assert model["overcharge_usd"] == (pytest.approx(expected_usd, rel=0.01) if has_prices else None)
    assert model["no_cache_discount"] == (["Alder"] if is_overbilled else [])
    assert model["hits_no_faster"] == []
    assert ("Overcharge" in str(model["notes"])) == (is_overbilled and has_prices)
    assert ("no cache discount" in str(model["notes"])) == is_overbilled


@pytest.mark.parametrize("are_hits_slow", [True, False])
def test_reports_hits_that_are_no_faster(run_probe, start_gateway, are_hits_slow):
    def delay_first_token(_):
        time.sleep(0.1 if bool(gateway.log[-1].read_tokens) == are_hits_slow else 0)

    upstream = Upstream("Alder", replicas=3)  # one miss per replica
    gateway = start_gateway(upstream, sleep=delay_first_token)
    result = run_probe(gateway, "--calls", 12)
    assert "9 of 12 hit" in result.stdout
    assert ("were no faster than misses" in result.stdout) == are_hits_slow


@pytest.mark.parametrize("options", [[], pytest.param(["--messages"], marks=requires_anthropic)])
def test_honest_drifting_gateway_has_no_billing_finding(options):
    with published.create_gateway(time_scale=0) as gateway:
        result = run_in_subprocess(
            "probe", "--base-url", gateway.base_url, "--model", published.MODEL, "--json", *options
        )
    assert list(result.arms) == ["default", "sticky", "pinned"]
    assert not result.first_model["overcharge_usd"]
    assert result.first_model["no_cache_discount"] == []
