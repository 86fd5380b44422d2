"""Figures of designs, networks and probe results."""
