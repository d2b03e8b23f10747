# For learning.py: a narrow ENet that learns the parts of buildings on one CPU core in minutes.
batch_size: 4
workers: 1
train:
  steps:
    - resize_short_side: {sizes: [144, 256], sample: range}
    - crop: {width: 128, height: 128}
    - pad: {width: 128, height: 128}
    - flip: {prob: 0.5}
eval:
  steps:
    - resize: {width: 192, height: 192}
model:
  width: 32
training:
  epochs: 120
  optimizer: adamw
  lr: 0.01
  lr_batch_size: null
  schedule: cosine
  warmup_steps: 30
