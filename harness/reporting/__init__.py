"""Judging finished results: the leaderboard, comparisons and the report."""
