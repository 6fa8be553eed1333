"""Running a benchmark: its table of recipes, and what a search shares with that."""
