"""Environments behind one vector interface. Start at `make.make_envs`."""
