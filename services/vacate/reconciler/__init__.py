"""Brings each cluster in line with the store, and reports what it sees there."""
