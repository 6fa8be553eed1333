"""Using a trained model: on new images, on other benchmarks, and outside the harness."""
