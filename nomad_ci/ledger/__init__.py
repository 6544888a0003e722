"""The ledger: what is remembered about each job, how that may change, and how it is stored in Nomad."""
