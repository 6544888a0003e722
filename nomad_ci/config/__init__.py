"""The settings in nomad-ci.toml."""
