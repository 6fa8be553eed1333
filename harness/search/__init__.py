"""A search: it asks a strategy for trials, keeps their history, and publishes the winner."""
