"""Speed and memory targets. docs/benchmarks.md has the commands and the figures."""
