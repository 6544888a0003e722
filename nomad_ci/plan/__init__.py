"""Looking at the ledger and the cluster, and deciding what to do: a Plan of Changes."""
