"""`provider-drift probe`: audits a gateway, and measures the fix."""
