"""The stored formats: runs, episode records and studies."""
