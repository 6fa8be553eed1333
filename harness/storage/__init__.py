"""Content-keyed stores, so that nothing is computed twice."""
