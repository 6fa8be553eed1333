"""The search: Optuna proposes trials, Ray Tune runs them, and ASHA stops the weak ones."""
