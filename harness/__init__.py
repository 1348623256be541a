"""What tests and benchmarks share: real processes, and a cable to send packets down."""
