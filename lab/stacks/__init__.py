"""Stacks that run inside the lab's own process, each as both a client and a front."""
