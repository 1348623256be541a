"""Readers for the text files that users bring: lists, CSV tables and JSONL."""
