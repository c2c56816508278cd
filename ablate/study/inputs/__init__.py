"""What a study reads, each thing under a fingerprint that is checked again once it is read."""
