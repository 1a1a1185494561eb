"""The experiments behind BENJI's figures in docs/benchmarks.md."""
