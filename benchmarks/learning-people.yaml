# For learning.py: a Mask R-CNN that is small enough to learn COCO's people on one CPU core in minutes.
classes:
  person: [person]
batch_size: 2
workers: 1
train:
  skip_empty: true
  steps:
    - rescale: {width: 256, height: 192}
    - pad: {width: 256, height: 192}
    - flip: {prob: 0.5}
eval:
  steps:
    - rescale: {width: 256, height: 192}
    - pad: {width: 256, height: 192}
output:
  max_instances: 16
  roi_size: 56
model:
  depth: 18
  pretrained: timm/resnet18.a1_in1k
  channels: 32
  anchor_size: 12
  proposals: 128
  rois: 48
  roi_samples: 1
  mask_convs: 2
  detections: 20
training:
  epochs: 12
  optimizer: adamw
  lr: 0.0003
  lr_batch_size: null
  schedule: cosine
  warmup_steps: 30
