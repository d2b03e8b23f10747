# A small Mask R-CNN that learns the demo's shapes on a CPU.
records: $records
seed: 0
batch_size: 4
workers: 1
train:
  split: train
  steps:
    - rescale: {width: 128, height: 128}
    - pad: {width: 128, height: 128}
    - flip: {prob: 0.5}
eval:
  split: val
  steps:
    - rescale: {width: 128, height: 128}
    - pad: {width: 128, height: 128}
output:
  dtype: float32
  max_instances: 6
  masks: roi
  roi_size: 56
model:
  name: maskrcnn
  depth: 10
  width: 16
  channels: 32
  anchor_size: 16
  proposals: 64
  rois: 32
  roi_samples: 1
  mask_convs: 2
  detections: 10
training:
  folder: $folder
  epochs: 6
  optimizer: adamw
  lr: 0.0015
  lr_batch_size: null
  schedule: cosine
  warmup_steps: 30
  checkpoint_steps: 100
