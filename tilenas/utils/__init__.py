"""Errors, files, progress, recipes and limits."""
