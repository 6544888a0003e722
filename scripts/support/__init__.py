"""What the demo, the tests and the benchmarks share: real programs, and a throwaway Nomad agent."""
