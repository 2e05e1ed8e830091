"""Measurements on public data. Run each as `python -m benchmarks.NAME`."""
