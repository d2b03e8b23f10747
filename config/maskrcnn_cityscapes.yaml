# Mask R-CNN on the eight instance classes of Cityscapes.
base: maskrcnn_coco.yaml
records: data/cityscapes-instance-records
batch_size: 1
convert:
  task: instance
train:
  skip_empty: true
  steps:
    - resize_short_side: {sizes: [800, 1024], sample: range, max_size: 2048}
    - flip: {prob: 0.5}
    - pad: {width: 2048, height: 1024}
eval:
  steps:
    - rescale: {width: 2048, height: 1024}
    - pad: {width: 2048, height: 1024}
output:
  max_instances: auto
training:
  epochs: 64
  lr: 0.01
  lr_batch_size: 8
  milestones: [0.75]
