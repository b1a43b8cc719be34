"""Meta-World's MT50, under LeRobot's protocol."""
