"""The built-in benchmark: a Panda arm, three objects and an instruction that names one."""
