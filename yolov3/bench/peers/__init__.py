"""Adapters for the alternatives that `bench` measures. Nothing in the library imports them."""
