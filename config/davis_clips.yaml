# Clips of DAVIS at 480p. Name a model of your own under `model` to train with them.
records: data/davis-records
batch_size: 1
clip:
  frames: 8
  stride: 2
train:
  steps:
    - resize_short_side: {sizes: [480]}
    - crop: {width: 854, height: 480}
    - flip: {prob: 0.5}
    - pad: {width: 854, height: 480}
eval:
  steps:
    - rescale: {width: 854, height: 480}
    - pad: {width: 854, height: 480}
