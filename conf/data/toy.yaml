# @package _global_
# Facts scattered in filler, then questions about them. Only the answers are trained on.
sources:
  toy_short: {toy: {documents: 20000, length: 64}}
  toy_long: {toy: {documents: 2000, length: 512}}
pretrain: {mixture: [toy_short]}
extend: {mixture: [toy_long]}
