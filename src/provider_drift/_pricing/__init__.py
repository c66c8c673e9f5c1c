"""Prices calls and their waste."""
