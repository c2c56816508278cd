"""What lies under a run root: keys, locks, records and the state of each stage."""
