# @package _global_
# The defaults of the schema.
