"""One training loop for every network, and the parts that the search shares with it."""
