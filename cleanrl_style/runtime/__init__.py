"""A run's life, from its first checks to its saved model."""
