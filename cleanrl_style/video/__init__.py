"""Films of an agent's play."""
