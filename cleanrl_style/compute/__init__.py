"""Devices, hardware limits and CUDA graphs."""
