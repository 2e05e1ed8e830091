"""What a real consortium's two ends share: the public documents, and the way to a SuperLink."""
