"""RoboCasa-GR1: a humanoid at a table, on 24 tasks and three suites that it never saw."""
