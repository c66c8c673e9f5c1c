"""Derives an upstream's rates from the costs that a gateway reports for it.

Cost is linear in four token counts: uncached input, cache reads, cache writes and output. Savings are
returned only if the observed calls determine them and are consistent with each other.
"""

from bisect import bisect_left
from collections.abc import Iterable
from math import hypot

from msgspec import Struct

from provider_drift._pricing.price import count_uncached_tokens
from provider_drift._records import ResponseInfo

type Row = tuple[tuple[float, float, float, float], float]
"""The four token counts, and their cost in USD."""

_SAMPLE_COUNT = 6
_CONTEXT_TIER_TOKENS = (128_000, 200_000, 272_000)
"""Input sizes above which some providers charge other rates."""
_COST_TOLERANCE = 0.01
_COUNT_TOLERANCE = 0.003
_DISCOUNT_CHECK_INTERVAL = 16
_MIN_DISCOUNT_SHARE = 0.005


def _compute_residual(row: Row, basis: Iterable[Row]) -> Row:
    """Subtract from `row` its projection on the orthonormal `basis`."""
    (a, b, c, d), cost = row
    for (w, x, y, z), unit_cost in basis:
        scale = a * w + b * x + c * y + d * z
        a, b, c, d = a - scale * w, b - scale * x, c - scale * y, d - scale * z
        cost -= scale * unit_cost
    return (a, b, c, d), cost


def _is_consistent(row: Row, basis: list[Row]) -> bool:
    counts, cost = _compute_residual(row, basis)
    return hypot(*counts) < 0.5 and abs(cost) <= _COST_TOLERANCE * row[1]


def _fit_basis(rows: list[Row]) -> list[Row]:
    """Run Gram-Schmidt, longest row first. Return an empty basis if `rows` are inconsistent."""
    basis: list[Row] = []
    residuals = rows
    while (
        residuals
        and (length := hypot(*(longest := max(residuals, key=lambda row: hypot(*row[0])))[0])) >= 0.5
    ):
        (a, b, c, d), cost = longest
        basis.append(((a / length, b / length, c / length, d / length), cost / length))
        residuals = [_compute_residual(row, basis[-1:]) for row in residuals]
    return basis if all(_is_consistent(row, basis) for row in rows) else []


class CostSample(Struct, frozen=True, kw_only=True, gc=False, array_like=True):
    time: float
    pricing_tier: tuple[str | None, str | None, int]
    row: Row


def build_cost_sample(response: ResponseInfo, now: float) -> CostSample | None:
    """Return None unless the response reports a cost that its token counts determine."""
    usage, cost = response.usage, response.cost_usd
    if cost is None or usage is None or usage.input_tokens is None or usage.has_extra_charges:
        return None
    output_tokens = usage.output_tokens
    if response.input_cost_usd is not None:
        output_tokens, cost = 0, response.input_cost_usd
    if output_tokens is None:
        return None
    read_tokens, write_tokens = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
    return CostSample(
        time=now,
        pricing_tier=(
            response.service_tier,
            usage.speed,
            bisect_left(_CONTEXT_TIER_TOKENS, usage.input_tokens),
        ),
        row=((count_uncached_tokens(usage), read_tokens, write_tokens, output_tokens), cost),
    )


class ReportedRates:
    def __init__(self) -> None:
        self.hits: list[CostSample] = []
        """Latest first, as are `misses`."""
        self.misses: list[CostSample] = []
        self._basis: list[Row] = []
        self._last_checked_hit: CostSample | None = None
        self._discount_check_count = 0

    def add_sample(self, sample: CostSample) -> bool:
        """Return whether there were too few samples like this one to determine the rates."""
        samples = self.hits if sample.row[0][1] else self.misses
        samples.insert(0, sample)
        del samples[_SAMPLE_COUNT:]
        return len(samples) <= len(sample.row[0])

    def merge_samples(self, samples: list[CostSample]) -> None:
        """Keep the latest of `samples` and of the present ones."""
        merged = dict.fromkeys((*samples, *reversed(self.hits), *reversed(self.misses)))
        self.hits, self.misses = [], []
        for sample in sorted(merged, key=lambda sample: sample.time):
            self.add_sample(sample)

    def calculate_savings(
        self, sample: CostSample, missed_tokens: int, is_other_upstream: bool = False
    ) -> float | None:
        """Return the USD that reading `missed_tokens` more would have saved, or None if undetermined.

        A `sample` from another upstream is priced only if this upstream's rates reproduce its cost.
        """
        if not self.hits or not self._update_basis(sample, is_other_upstream):
            return None
        savings_usd = self._project_savings(missed_tokens, min(missed_tokens, sample.row[0][2]))
        return savings_usd if savings_usd is not None and savings_usd >= -1e-12 else None

    def find_uncached_call(self, sample: CostSample) -> CostSample | None:
        """Return the latest call without cache reads in the pricing tier of `sample`."""
        return next((each for each in self.misses if each.pricing_tier == sample.pricing_tier), None)

    def check_cache_discount(self, hit: CostSample) -> bool | None:
        """Return whether reads cost less than uncached input, or None if `hit` does not show it.

        After the first hits only a sample is checked, since the answer rarely changes.
        """
        (uncached_tokens, read_tokens, write_tokens, output_tokens), cost = hit.row
        # In a call that the reads are a small part of, a discount would be lost in rounding.
        if not cost or 5 * read_tokens < uncached_tokens + write_tokens + 8 * output_tokens:
            return None
        count = self._discount_check_count = self._discount_check_count + 1
        if count > _DISCOUNT_CHECK_INTERVAL and count % _DISCOUNT_CHECK_INTERVAL:
            return None
        self._update_basis(hit, is_other_upstream=False)
        savings_usd = self._project_savings(read_tokens, written_tokens=0)
        return None if savings_usd is None else savings_usd > _MIN_DISCOUNT_SHARE * cost

    def _update_basis(self, sample: CostSample, is_other_upstream: bool) -> bool:
        """Fit the rates again if needed. Return False if they do not apply to `sample`."""
        row, latest_hit = sample.row, self.hits[0]
        is_current = latest_hit is self._last_checked_hit or _is_consistent(latest_hit.row, self._basis)
        self._last_checked_hit = latest_hit
        if not is_current or not _is_consistent(row, self._basis):
            hits, misses = (
                [each.row for each in samples if each.pricing_tier == sample.pricing_tier]
                for samples in (self.hits, self.misses)
            )
            rows = [] if is_other_upstream else [row]
            # After a price change, only the latest calls are consistent.
            self._basis = _fit_basis([*rows, *hits, *misses]) or _fit_basis([*rows, *hits[:3], *misses[:3]])
            if is_other_upstream and not _is_consistent(row, self._basis):
                return False
        return True

    def _project_savings(self, read_tokens: float, written_tokens: float) -> float | None:
        """Return the USD saved by reading `read_tokens`, of which `written_tokens` were writes."""
        difference = (read_tokens - written_tokens, -read_tokens, written_tokens, 0)
        residual, cost = _compute_residual((difference, 0), self._basis)
        return -cost if hypot(*residual) <= _COUNT_TOLERANCE * read_tokens else None
