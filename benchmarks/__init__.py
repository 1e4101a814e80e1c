"""Speed beside the peers, and learning experiments. Run each with `python -m benchmarks.NAME`."""
