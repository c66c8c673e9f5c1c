"""The `CacheProfile` of each model on each upstream, and the price of a miss at their reported rates."""

from collections.abc import Mapping

from provider_drift._analysis.profile import CacheProfile
from provider_drift._analysis.rules import CacheRule, resolve_cache_rule
from provider_drift._analysis.shared_profiles import SharedProfiles
from provider_drift._pricing.reported_rates import CostSample, ReportedRates
from provider_drift._records import CacheMiss, RequestInfo, ResponseInfo

MAX_PROFILE_COUNT = 2048


class ProfileRegistry:
    """The caller holds the analyzer's lock. `namespace` is 0 for a call without a fingerprint."""

    def __init__(self, rules: Mapping[str, CacheRule]) -> None:
        self.shared = SharedProfiles()
        self._rules = rules
        self._profiles: dict[tuple[str, str | None, str | None], CacheProfile] = {}

    def get_profile(self, request: RequestInfo, response: ResponseInfo, namespace: int) -> CacheProfile:
        key = (request.server.url, response.model or request.model, response.upstream)
        if not (profile := self._profiles.get(key)):
            if len(self._profiles) == MAX_PROFILE_COUNT:
                del self._profiles[next(iter(self._profiles))]
            rule = resolve_cache_rule(
                [model.lower() for model in (response.model, request.model) if model],
                response.billing_provider or request.server.host,
                self._rules,
                underlying_model=response.underlying_model,
                server_software=response.server_software,
            )
            profile = self._profiles[key] = CacheProfile(rule)
        if shared := self.shared.get_profile(namespace, (response.upstream, response.model)):
            profile.merge_shared_profile(shared)
        return profile

    def calculate_waste(
        self,
        request: RequestInfo,
        response: ResponseInfo,
        namespace: int,
        profile: CacheProfile,
        sample: CostSample,
        miss: CacheMiss,
    ) -> float | None:
        """Price `miss` with this upstream's reported rates, or else with those of the warm upstream."""
        if not miss.missed_tokens:
            return None
        waste_usd = profile.rates.calculate_savings(sample, miss.missed_tokens)
        if waste_usd is None and miss.warm_upstream and not profile.has_hits:
            rates, key = (
                ReportedRates(),
                (request.server.url, response.model or request.model, miss.warm_upstream),
            )
            if own := self._profiles.get(key):
                rates.merge_samples(own.rates.hits + own.rates.misses)
            if shared := self.shared.get_profile(namespace, (miss.warm_upstream, response.model)):
                rates.merge_samples(shared.cost_samples)
            waste_usd = rates.calculate_savings(sample, miss.missed_tokens, is_other_upstream=True)
        if waste_usd is None:
            self.shared.expire_profiles(namespace)
        return waste_usd
