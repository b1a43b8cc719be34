"""A backbone's architecture from its card, with random weights and nothing downloaded."""
