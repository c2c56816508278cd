# @package _global_
# Minutes on a CPU: enough to exercise long lengths, far too little to learn retrieval.
pretrain: {length: 1k, batch_tokens: 4k, tokens: 200k, lr: 3e-3, usual_warmup_steps: 10}
extend:
  {length: 64k, batch_tokens: 64k, tokens: 131072, lr: 5e-4, usual_warmup_steps: 0, rope: {theta: 1e6}}
