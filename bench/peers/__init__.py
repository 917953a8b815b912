"""What `bench/compare` runs: KeelFS and its peers at the same work, in turns."""
