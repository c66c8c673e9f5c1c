"""Bounds the number of label values, and therefore of series."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from provider_drift._errors import warn_once
from provider_drift._records import LabelPairs

OTHER = "_OTHER"

MAX_MODEL_COUNT = 200
MAX_UPSTREAMS_PER_MODEL = 64
MAX_WORKLOAD_COUNT = 64
MAX_VALUES_PER_LABEL = 64
MAX_ERROR_TYPE_COUNT = 32
_MAX_LABEL_KEY_COUNT = 64
# The SDK merges all series past 2,000 into one without labels.
_NEW_WORKLOAD_SERIES_LIMIT, _WORKLOAD_SERIES_LIMIT = 1000, 1300
_NEW_MODEL_SERIES_LIMIT, _SERIES_LIMIT = 1600, 1800


class Labels(NamedTuple):
    operation: str
    model: str | None
    address: str
    port: int | None
    upstream: str | None
    workload: str | None
    autofix_group: str | None
    user_labels: LabelPairs
    outcome: str | None
    cause: str | None
    error_type: str | None
    cost_source: str | None
    waste_source: str | None


class BoundedSet:
    """Accepts the first `limit` values. Up to `2 * limit`, accepts a value on its second occurrence."""

    def __init__(self, limit: int) -> None:
        self.values: set[object] = set()
        self._limit = limit
        self._candidates: set[object] = set()

    def try_add(self, value: object) -> bool:
        if value is None or value in self.values:
            return True
        if len(self.values) < self._limit * (2 if value in self._candidates else 1):
            self.values.add(value)
            return True
        if len(self._candidates) >= self._limit:
            self._candidates.clear()
        self._candidates.add(value)
        return False


class LabelValueLimiter:
    """Bounds the values of each key separately, so that many customers do not displace a few teams."""

    def __init__(self, value_limit: int) -> None:
        self._values: defaultdict[str, BoundedSet] = defaultdict(lambda: BoundedSet(value_limit))
        self._keys = BoundedSet(_MAX_LABEL_KEY_COUNT)

    def limit_values(self, labels: LabelPairs) -> LabelPairs:
        """Replace values past the limit with `OTHER`, and keys past the limit likewise."""
        return tuple(
            (key, value if self._values[key].try_add(value) else OTHER)
            if self._keys.try_add(key)
            else (OTHER, OTHER)
            for key, value in labels
        )


def _drop_workload(labels: Labels) -> Labels:
    user_labels = tuple((key, OTHER) for key, _ in labels.user_labels)
    return labels._replace(workload=labels.workload and OTHER, user_labels=user_labels)


class CardinalityLimiter:
    def __init__(self) -> None:
        self._models = BoundedSet(MAX_MODEL_COUNT)
        self._failed_models = BoundedSet(MAX_MODEL_COUNT // 8)  # so that misspelled names cannot fill the set
        self._workloads = BoundedSet(MAX_WORKLOAD_COUNT)
        self._user_labels = LabelValueLimiter(MAX_VALUES_PER_LABEL)
        self._error_types = BoundedSet(MAX_ERROR_TYPE_COUNT)
        self._upstreams: dict[object, BoundedSet] = {}
        self._routes: set[tuple[object, ...]] = set()

    def limit_labels(self, labels: Labels, existing: Collection[Labels]) -> Labels:
        """Return the series for `labels`, which are not in `existing`. The workload is dropped first."""
        limited = self._select_labels(labels, existing)
        for name in ("model", "upstream", "workload", "user_labels"):
            if getattr(limited, name) != (value := getattr(labels, name)):
                message = (
                    "provider-drift reached a limit on metric labels: the %s %r, and possibly later ones, "
                    "are exported as %s. Spans keep the real names. This is logged only once."
                )
                warn_once(("cardinality", name), message, name, value, OTHER)
                break
        return limited

    def _select_labels(self, labels: Labels, existing: Collection[Labels]) -> Labels:
        model, series_count = labels[1:4], len(existing)
        models = self._failed_models if labels.error_type else self._models
        if model in self._models.values or (series_count < _NEW_MODEL_SERIES_LIMIT and models.try_add(model)):
            if not self._error_types.try_add(labels.error_type):
                labels = labels._replace(error_type=OTHER)
            upstreams = self._upstreams.setdefault(model, BoundedSet(MAX_UPSTREAMS_PER_MODEL))
            if not upstreams.try_add(labels.upstream):
                labels = labels._replace(upstream=OTHER)
            if (labels.workload or labels.user_labels) and labels not in existing:
                labels = self._limit_workload(labels, existing)
            if series_count < _SERIES_LIMIT or labels in existing:
                return labels
        # Omit the upstream: those of different models would look like drift.
        return _drop_workload(labels)._replace(
            model=OTHER,
            address=OTHER,
            port=None,
            upstream=None,
            error_type=labels.error_type and OTHER,
        )

    def _limit_workload(self, labels: Labels, existing: Collection[Labels]) -> Labels:
        has_capacity = len(existing) < _NEW_WORKLOAD_SERIES_LIMIT
        is_accepted = labels.workload in self._workloads.values or (
            has_capacity and self._workloads.try_add(labels.workload)
        )
        labels = labels._replace(
            workload=labels.workload if is_accepted else labels.workload and OTHER,
            user_labels=self._user_labels.limit_values(labels.user_labels),
        )
        route = *labels[:6], labels.user_labels
        if has_capacity:
            self._routes.add(route)
        # A known route has a higher limit, so that its hits and its misses keep the same workload.
        if labels in existing or (route in self._routes and len(existing) < _WORKLOAD_SERIES_LIMIT):
            return labels
        return _drop_workload(labels)
