"""The duration of `provider-drift run` and of `assert_stable_prefix`."""
