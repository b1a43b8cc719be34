"""Rolls a trained policy out, and writes its records."""
