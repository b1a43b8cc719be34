"""From episode records to a page."""
