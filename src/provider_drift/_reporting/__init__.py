"""The summary of a process's calls."""
