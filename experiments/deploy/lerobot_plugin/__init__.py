"""A trained policy inside LeRobot, which finds these modules and classes by their names."""
