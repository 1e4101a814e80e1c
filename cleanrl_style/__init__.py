"""Everything that the agent scripts share and no paper would state."""
