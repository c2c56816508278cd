# @package _global_
# Bertsch et al., arXiv 2608.10296. Their cosine spans 5T tokens, so the rate is all but constant.
pretrain:
  {length: 8k, batch_tokens: 4m, tokens: 142606336000, lr: 3e-4, usual_warmup_steps: 2000, decay: constant}
extend: {length: 64k, batch_tokens: 4m, tokens: 10B, lr: 2.9952e-4, usual_warmup_steps: 200}
runtime: {compile: true, processes: 8}
