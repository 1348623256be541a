"""Trains models of DoHLyzer's columns: the double-stage detector and its baselines."""
