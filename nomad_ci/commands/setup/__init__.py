"""The steps of `init`."""
