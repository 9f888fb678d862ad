"""People's labels: sheets, the labelling page, samples and corrected rates."""
