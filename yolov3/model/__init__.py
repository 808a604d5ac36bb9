"""Darknet models: the layer graph, its built-in definitions, and the readers of cfg, weights and names files."""
