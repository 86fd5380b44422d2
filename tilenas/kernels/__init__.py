"""Backends that networks are defined against: torch operators, and fused CPU kernels."""
