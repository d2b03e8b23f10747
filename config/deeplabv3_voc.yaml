# ModelZoo's DeepLabV3 pipeline for Pascal VOC. Name a model of your own under `model` to train with it.
records: data/voc-records
batch_size: 32
convert:
  task: semantic
train:
  steps:
    - scale: {ratio: [0.5, 2.0], interpolation: cubic}
    - pad: {width: 513, height: 513, color: [123.675, 116.28, 103.53]}  # the mean, as RGB
    - crop: {width: 513, height: 513}
    - flip: {prob: 0.5}
eval:
  steps:
    - rescale: {width: 513, height: 513}
    - pad: {width: 513, height: 513, color: [123.675, 116.28, 103.53]}
output:
  channels: bgr
  mean: [103.53, 116.28, 123.675]
  std: [57.375, 57.12, 58.395]
  dtype: float32
