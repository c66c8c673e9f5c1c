"""Accuracy of the reported miss causes and waste against the simulated gateway's ground truth."""
