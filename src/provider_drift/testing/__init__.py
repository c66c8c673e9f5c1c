"""Catches an unstable prompt prefix in a test. Needs the extra `provider-drift[testing]`."""

from provider_drift.testing._assertion import assert_stable_prefix
from provider_drift.testing._replies import Reply, ToolCall

__all__ = ["Reply", "ToolCall", "assert_stable_prefix"]
