"""Converts call records to spans and metrics."""
