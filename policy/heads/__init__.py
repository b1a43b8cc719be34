"""The action heads: from taps and a state to a chunk of actions."""
