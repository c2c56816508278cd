# @package _global_
# FineWeb-Edu for pretraining; for extension, two thirds PG-19 books and one third web text.
sources:
  web:
    hub: {name: HuggingFaceFW/fineweb-edu, subset: sample-100BT}
    max_tokens: 21B
    validation_share: 0.001
  books:
    hub: {name: emozilla/pg19}
    max_tokens: 2B
pretrain: {mixture: [web]}
extend:
  mixture:
    - {source: books, weight: 2, min_length: 32k}
    - {source: web, weight: 1}
