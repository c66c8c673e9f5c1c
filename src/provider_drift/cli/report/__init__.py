"""`provider-drift report`: totals for a period, from Prometheus."""
