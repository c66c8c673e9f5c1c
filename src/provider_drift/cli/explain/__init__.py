"""`provider-drift run --explain`: shows the text of each prefix change that had waste."""
