"""Benchmarks and recipes: what to run, as data."""
