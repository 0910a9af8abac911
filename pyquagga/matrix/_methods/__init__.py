"""Quagga's Matrix methods, by family."""
