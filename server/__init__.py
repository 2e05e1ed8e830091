"""The coordinator. It asks, checks and sums, and never opens a data file."""
