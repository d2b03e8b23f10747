# A narrow ENet that learns the demo's shapes on a CPU.
records: $records
seed: 0
batch_size: 4
workers: 1
train:
  split: train
  steps:
    - resize: {width: 96, height: 96}
    - flip: {prob: 0.5}
eval:
  split: val
  steps:
    - resize: {width: 96, height: 96}
output:
  dtype: float32
model:
  name: enet
  width: 32
training:
  folder: $folder
  epochs: 3
  optimizer: adamw
  lr: 0.01
  lr_batch_size: null
  schedule: cosine
  warmup_steps: 30
  cpu_threads: 1  # a model this small gains nothing from more
  checkpoint_steps: 100
