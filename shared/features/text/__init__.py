"""Features of running text: counted words, and vectors from an encoder."""
