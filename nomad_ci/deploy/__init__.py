"""Applying decisions to a cluster, and watching them to their end."""
