"""CPU time that each instrumentor adds to a call."""
