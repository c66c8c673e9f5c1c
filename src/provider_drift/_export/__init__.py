"""The private export pipelines, and flushing at process exit."""
