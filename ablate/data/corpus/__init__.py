"""What a source holds: its files, their formats, and the documents in each part of them."""
