"""The audit of real photographs, where they lie. Nothing in here sends or changes one."""
