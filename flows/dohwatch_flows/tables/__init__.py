"""Readers for the text files that users bring: lists, CSV tables, JSONL and DoHLyzer's rows."""
