"""Tables, charts and a methods paragraph for a paper."""
