# @package _global_
tokenizer: {name: allenai/dolma2-tokenizer}
model: {vocab_size: 100352}
