"""Demonstrations as training samples: collecting, indexing and caching."""
