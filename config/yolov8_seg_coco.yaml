# YOLOv8-seg's pipeline on COCO, for a model of your own: 300 epochs, of which the last ten see single images.
records: data/coco-records
seed: 0
batch_size: 16
workers: auto
train:
  split: train
  steps:
    - rescale: {width: 640, height: 640}
    - mosaic: {width: 640, height: 640, until_epoch: 290}
    - copy_paste: {source: mirror, prob: 0.3, until_epoch: 290}
    - affine:
        width: 640
        height: 640
        scale: [0.1, 1.9]
        translate: 0.1
        min_side: 2  # An object of which too little is left loses its label.
        min_area: 0.01
        max_aspect: 20
    - mixup: {prob: 0.15, until_epoch: 290}
    - blur: {prob: 0.01}
    - hsv: {hue: 0.015, saturation: 0.7, value: 0.4}
    - flip: {prob: 0.5}
eval:
  split: val
  steps:
    - rescale: {width: 640, height: 640}
    - pad: {width: 640, height: 640, align: center, color: [114, 114, 114]}
output:
  mean: [0, 0, 0]
  std: [255, 255, 255]
  dtype: float32
  channels: rgb
  max_instances: 160
  masks: index
  mask_stride: 4
