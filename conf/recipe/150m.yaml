# @package _global_
pretrain: {length: 4k, batch_tokens: 512k, tokens: 3B, lr: 2e-3, usual_warmup_steps: 300}
extend: {length: 32k, batch_tokens: 512k, tokens: 500M, lr: 6e-4, usual_warmup_steps: 50}
runtime: {compile: true, micro_batch_tokens: 64k}
