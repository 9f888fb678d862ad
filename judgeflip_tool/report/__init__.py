"""A run's folder and all that renders a decision: the card, the report and the terminal."""
