"""The units of work. Each is stored once, under a key that covers what changes its result."""
