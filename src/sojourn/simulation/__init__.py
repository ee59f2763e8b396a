"""Made-up businesses, whose logs feed the demo, the manual and the benchmarks."""
