"""Reference implementations and benchmarks. Nothing here is installed."""
