"""What is not about traffic: the kernel compiler, compressed streams, and readers of text files."""
