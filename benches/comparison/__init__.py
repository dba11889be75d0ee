"""What `benches/compare` runs."""
