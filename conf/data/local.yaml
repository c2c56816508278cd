# @package _global_
# Your own text, JSONL or Parquet: sources.train.files=corpus/
sources:
  train: {files: "???"}
pretrain: {mixture: [train]}
extend: {mixture: [train]}
