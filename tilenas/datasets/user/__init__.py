"""Tasks from users' own files and arrays."""
