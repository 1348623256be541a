"""What clients do, which decides the label."""
