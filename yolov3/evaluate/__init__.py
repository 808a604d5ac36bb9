"""Data sets, metrics and reports, and the commands built on them: val, compare, tune and explain."""
