# PointRend's semantic pipeline for Cityscapes. Name a model of your own under `model` to train with it.
records: data/cityscapes-records
batch_size: 4
convert:
  task: semantic
train:
  steps:
    - resize_short_side: {sizes: [512, 768, 1024, 1280, 1536, 1792, 2048], sample: choice, max_size: 4096}
    - flip: {prob: 0.5}
    - ssd_color: {}
    - crop: {type: absolute, width: 1024, height: 512, single_category_max_area: 0.75}
    - pad: {width: 1024, height: 512}
eval:
  steps:
    - resize_short_side: {sizes: [1024], max_size: 2048}
    - pad: {width: 2048, height: 1024}
