"""Mean added CPU and 99th percentile of added latency, by cause, client, setting and concurrency."""
