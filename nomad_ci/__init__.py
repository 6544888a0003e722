"""Plan and deploy only the Nomad jobs that a commit changes."""

__version__ = "0.3.0"
