"""Runs over many sources that write to a folder: here or on Ray, and resumable either way."""
