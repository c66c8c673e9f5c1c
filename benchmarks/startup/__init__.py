"""Start-up time, the first call, and stalls of an event loop."""
