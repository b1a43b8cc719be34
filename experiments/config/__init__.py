"""Every option, and how a command line becomes checked settings."""
