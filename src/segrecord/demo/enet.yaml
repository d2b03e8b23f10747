# A narrow ENet that learns the demo's shapes on a CPU.
records: $records
seed: 0
batch_size: 4
workers: 1
train:
  split: train
  steps:
    - resize: {width: 144, height: 144}
    - flip: {prob: 0.5}
eval:
  split: val
  steps:
    - resize: {width: 144, height: 144}
output:
  dtype: float32
model:
  name: enet
  width: 32
training:
  folder: $folder
  epochs: 2
  optimizer: adamw
  lr: 0.01
  lr_batch_size: null
  schedule: cosine
  warmup_steps: 30
  checkpoint_steps: 100
