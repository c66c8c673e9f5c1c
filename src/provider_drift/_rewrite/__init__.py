"""The only code that changes a request. It never mutates the caller's objects."""
