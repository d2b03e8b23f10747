# ENet on Cityscapes. Evaluation sees whole frames, 480 pixels high.
records: data/cityscapes-records
batch_size: 8
convert:
  task: semantic
train:
  steps:
    - flip: {prob: 0.5}
    - resize_short_side: {sizes: [260, 1040], sample: range}
    - crop: {width: 480, height: 480}
    - pad: {width: 480, height: 480}
eval:
  steps:
    - rescale: {width: 960, height: 480}
    - pad: {width: 960, height: 480}
model:
  name: enet
training:
  epochs: 300
  optimizer: adamw
  lr: 0.0005
  lr_batch_size: null
  weight_decay: 0.0002
  schedule: poly
