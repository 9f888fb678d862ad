"""Plans, the store and the asking: an audit and a study."""
