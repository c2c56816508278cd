# Real text at real lengths on a CPU. The default corpus is Debian's python3-doc package;
# give your own with sources.train.files=PATH.
defaults:
  - model: small
  - tokenizer: smollm2
  - data: local
  - recipe: cpu_text

sources:
  train:
    files: /usr/share/doc/python3*/html/_sources/**/*.txt
    validation_share: 5%
extend:
  via: [32k]
  mixture:
    - {source: train, weight: 2, min_length: 16k}
    - {source: train, weight: 1}
eval:
  tasks: [synthetic_multikey]
  lengths: [32k, 64k]
  samples: 2
  before_extension: false
  validation_tokens: 100k

sweep:
  factors:
    model.window_ratio: [0, 0.75]
