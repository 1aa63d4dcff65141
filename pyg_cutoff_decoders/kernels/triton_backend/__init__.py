"""GPU kernels, compiled by Triton on first use."""
