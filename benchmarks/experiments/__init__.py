"""What it learns, and whether the papers' claims hold."""
