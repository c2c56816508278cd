# @package _global_
tokenizer: {name: HuggingFaceTB/SmolLM2-135M}
model: {vocab_size: 49152}
