"""The detector: evidence in, verdicts and findings out. No I/O."""
