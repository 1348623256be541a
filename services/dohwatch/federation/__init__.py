"""Federated training: the rounds, the trainer, and the store of flows that it learns from."""
