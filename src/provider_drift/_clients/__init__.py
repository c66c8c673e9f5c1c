"""The only code that imports a client SDK or uses its HTTP library."""
