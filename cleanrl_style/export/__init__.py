"""Files that play a trained agent with PyTorch alone."""
