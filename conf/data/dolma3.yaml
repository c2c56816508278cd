# @package _global_
# Olmo 3's pretraining and long-context mixes, in OlmPool's proportions of document lengths.
sources:
  dolma:
    hub: {name: allenai/dolma3_mix-6T-1025-7B}
    max_tokens: 145B
    min_characters: 10  # Withdrawn documents read [REMOVED].
    validation_share: 0.0001
  longmino:
    hub: {name: allenai/dolma3_longmino_mix-50B-1025}
    min_characters: 10  # Withdrawn documents read [REMOVED].
    validation_share: 0.001
pretrain: {mixture: [dolma]}
extend:
  mixture:
    - {source: longmino, weight: 3, min_length: 32k, max_length: 64k}
    - {source: longmino, weight: 1, min_length: 8k, max_length: 32767}
    - {source: longmino, weight: 2, max_length: 8191}
