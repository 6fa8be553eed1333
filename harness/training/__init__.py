"""The one training loop and what it needs. None of it imports Ray or MLflow."""
