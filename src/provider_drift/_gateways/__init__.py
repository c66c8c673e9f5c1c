"""Facts about gateways and providers, as rows of data."""
