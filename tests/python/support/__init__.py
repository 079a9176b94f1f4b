"""What the tests and the benchmarks share: the real binary, a real S3 server, and inputs in the real formats."""
