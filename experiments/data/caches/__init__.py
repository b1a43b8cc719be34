"""What the caches hold, who is using it, and what goes when they are full."""
