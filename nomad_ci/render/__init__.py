"""From a job's files and run-time inputs to its renders: the real one, and the redacted one."""
