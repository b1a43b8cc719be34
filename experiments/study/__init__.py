"""From one file to runs, and from runs to a report."""
