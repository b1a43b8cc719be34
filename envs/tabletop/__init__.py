"""The built-in benchmark: a Panda arm, a few objects and an instruction that names one."""
