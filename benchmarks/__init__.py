"""Run each as a module, such as `python -m benchmarks.speed.sizes`. See docs/results.md."""
