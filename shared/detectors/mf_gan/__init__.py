"""MF-GAN: entries that a generator of ordinary windows cannot rebuild are anomalies."""
