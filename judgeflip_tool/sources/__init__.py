"""People's files and logs, read into one table."""
