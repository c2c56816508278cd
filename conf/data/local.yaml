# @package _global_
# Your own text or token files: sources.train.files=corpus/
sources:
  train: {files: "???"}
pretrain: {mixture: [train]}
extend: {mixture: [train]}
