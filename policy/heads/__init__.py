"""The action head: from taps and a state to a chunk of actions."""
