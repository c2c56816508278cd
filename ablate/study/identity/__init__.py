"""Which code made a result: tiny fixed problems, their witnesses, and editions of the code."""
