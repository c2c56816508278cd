"""Outcomes, their noise, and the effects of factors on them."""
