"""Benchmarks. Each module has a `run` that prints a Markdown table."""
