"""From typed rows to the numbers that a network sees."""
