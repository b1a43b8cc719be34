"""Any Gymnasium environment that follows LeRobot's convention."""
