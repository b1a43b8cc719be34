"""A policy over a WebSocket."""
