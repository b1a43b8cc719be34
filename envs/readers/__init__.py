"""LeRobot's dataset formats, with their tables and videos."""
