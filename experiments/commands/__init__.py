"""The command line, the Python interface, and commands with no package of their own."""
