"""From a user's data folder to the draft of a benchmark file."""
