"""A trained policy for other programs: over a WebSocket, or inside LeRobot."""
