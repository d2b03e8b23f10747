# Panoptic-DeepLab's pipeline for Cityscapes. Name a model of your own under `model` to train with it.
records: data/cityscapes-panoptic-records
batch_size: 2
convert:
  task: panoptic
train:
  steps:
    - scale: {ratio: [0.5, 2.0]}
    - pad: {width: 2049, height: 1025, color: [128, 128, 128]}
    - crop: {width: 2049, height: 1025}
    - flip: {prob: 0.5}
eval:
  steps:
    - pad: {width: 2049, height: 1025, color: [128, 128, 128]}
output:
  mean: [127.5, 127.5, 127.5]
  std: [127.5, 127.5, 127.5]
