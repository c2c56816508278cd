# @package _global_
# 20 tokens a parameter, then an extension of a tenth of that.
pretrain: {length: 8k, batch_tokens: 1m, tokens: 20B, lr: 8e-4, usual_warmup_steps: 1000}
extend: {length: 64k, batch_tokens: 1m, tokens: 2B, lr: 3e-4, usual_warmup_steps: 100}
runtime: {compile: true, micro_batch_tokens: 32k}
