"""The part of a plan that is about jobs."""
