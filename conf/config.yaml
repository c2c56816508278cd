# With no study, `ablate run` trains, extends and scores one toy model.
# `ablate run --cfg job` prints every setting; docs/settings.md explains them.
defaults:
  - _schema
  - model: tiny
  - tokenizer: toy
  - data: toy
  - recipe: toy
  - eval: toy
  - _self_

hydra: {job: {name: ablate}}
