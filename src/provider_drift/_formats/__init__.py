"""Parsers for request and response formats. They import neither a client SDK nor OpenTelemetry."""
