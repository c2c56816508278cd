"""How decoding reads the contexts: copied into one buffer, or on a GPU where prefill left them."""
