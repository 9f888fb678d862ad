"""From a text to a raw answer to a verdict."""
