"""From scores and names to verdicts. No I/O."""
