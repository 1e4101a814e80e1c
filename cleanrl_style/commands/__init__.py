"""The `cleanrl-style` command line."""
