"""Judges that are made from other judges, or trained."""
