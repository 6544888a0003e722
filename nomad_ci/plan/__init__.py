"""What to do with each job, and what a reviewer should know about it."""
