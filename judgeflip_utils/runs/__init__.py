"""A run or a study as it was stored, and what is decided on it."""
