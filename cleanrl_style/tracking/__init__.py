"""Copies of a run's log in Weights & Biases and TensorBoard."""
