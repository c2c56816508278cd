"""One attention contract and the kernels that fulfil it."""
