"""Wiring: each module takes parsed arguments and returns a report. They are imported only when run."""
