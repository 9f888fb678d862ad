"""The build, and the notebooks' charts, tables and data."""
