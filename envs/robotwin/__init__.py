"""RoboTwin 2.0: two arms on 50 tasks, in clean and in randomised scenes."""
