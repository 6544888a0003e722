"""Timings of nomad-ci beside a shell loop over the nomad binary."""
