"""The types that every layer shares. Nothing here imports torch."""
