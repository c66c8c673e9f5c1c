"""Infers the cause of a cache miss. Times are arguments, in Unix time."""
