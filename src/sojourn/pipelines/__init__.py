"""The stages and their gates: config in, manifest out."""
