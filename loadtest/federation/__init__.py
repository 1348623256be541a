"""Experiments on federated training: `python -m loadtest.federation --help`."""
