"""Wiring: each module takes its typed options and returns a report. They are imported only when run."""
