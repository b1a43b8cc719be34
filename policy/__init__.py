"""Raw observation in, raw action chunk out."""
