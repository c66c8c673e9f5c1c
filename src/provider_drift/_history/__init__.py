"""Stores of prompt fingerprints. They hold no prompt text."""
