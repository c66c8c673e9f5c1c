"""Prompts and their fingerprints, independent of the API format."""
