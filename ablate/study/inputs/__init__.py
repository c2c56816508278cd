"""What a study reads, each thing under a fingerprint."""
