# The model of `few_hours`. It is apart from the recipe, so that `model=` can replace it.
defaults:
  - pretrained
  - _self_

freeze_encoder: auto
head: auto
