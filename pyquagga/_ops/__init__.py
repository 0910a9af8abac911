"""Drivers of the fused primitives that no Matrix method uses."""
