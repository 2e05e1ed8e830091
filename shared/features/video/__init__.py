"""Features of a clip, second by second. None of them looks ahead."""
