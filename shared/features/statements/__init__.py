"""Features of firm-years, for both statement detectors."""
