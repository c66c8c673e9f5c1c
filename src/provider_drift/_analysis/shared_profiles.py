"""The cache profiles that the workers publish to each other."""

from hashlib import blake2b

from msgspec import Struct

from provider_drift._analysis.profile import SharedProfile
from provider_drift._history.checkpoints import build_entry_field
from provider_drift._history.encoding import PROFILE_PREFIX, ValueDecoder, encode_value
from provider_drift._history.memory import MAX_ENTRIES_PER_PREFIX
from provider_drift._history.store import MAX_RETENTION_SECONDS, Batch, BatchResult, CacheKey, FieldMap
from provider_drift._prompts.fingerprint import HASH_SIZE_BYTES, pack_hash
from provider_drift._records import Route

PROFILE_SYNC_SECONDS = 5.0
_MAX_NAMESPACE_COUNT = 64

_decode_profile = ValueDecoder(SharedProfile).decode_value


class _Snapshot(Struct, kw_only=True, gc=False):
    time: float
    fields: FieldMap
    profiles: dict[Route, SharedProfile]


class SharedProfiles:
    """This process's copy of the stored profiles, by namespace."""

    def __init__(self) -> None:
        self._snapshots: dict[int, _Snapshot] = {}

    def get_profile(self, namespace: int, route: Route) -> SharedProfile | None:
        snapshot = self._snapshots.get(namespace)
        return snapshot.profiles.get(route) if snapshot else None

    def is_expired(self, namespace: int, now: float) -> bool:
        snapshot = self._snapshots.get(namespace)
        return not snapshot or abs(now - snapshot.time) > PROFILE_SYNC_SECONDS

    def expire_profiles(self, namespace: int) -> None:
        """Make the next lookup read the profiles again."""
        if snapshot := self._snapshots.get(namespace):
            snapshot.time = 0

    def load_profiles(self, namespace: int, now: float, result: BatchResult, next_batch: Batch) -> None:
        """Copy the profiles from `result`, and add the deletion of excess ones to `next_batch`."""
        key = build_profile_key(namespace)
        fields = result.maps.get(key, {})
        if (snapshot := self._snapshots.get(namespace)) and snapshot.fields == fields:
            snapshot.time = now
            return
        profiles = {field: profile for field, value in fields.items() if (profile := _decode_profile(value))}
        if stale := sorted(profiles, key=lambda field: profiles[field].time)[:-MAX_ENTRIES_PER_PREFIX]:
            next_batch.map_writes[key] = dict.fromkeys(stale)
        if len(self._snapshots) >= _MAX_NAMESPACE_COUNT:
            self._snapshots = {}
        by_route = {each.route: each for each in profiles.values() if now - each.time < MAX_RETENTION_SECONDS}
        self._snapshots[namespace] = _Snapshot(time=now, fields=fields, profiles=by_route)


def add_profile_write(namespace: int, profile: SharedProfile, batch: Batch) -> None:
    field = build_entry_field(CacheKey(upstream=profile.route[0], model=profile.route[1]))
    batch.map_writes[build_profile_key(namespace)] = {field: encode_value(profile)}


def build_profile_key(namespace: int) -> bytes:
    # `namespace` is the secret key of all other hashes, so only a one-way hash of it is stored.
    return PROFILE_PREFIX + blake2b(pack_hash(namespace), digest_size=HASH_SIZE_BYTES).digest()
