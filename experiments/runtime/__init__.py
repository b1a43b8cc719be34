"""Plumbing: files, digests, signals, timing, and the processes that share a run."""
