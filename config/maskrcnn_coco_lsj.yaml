# Mask R-CNN on COCO with large-scale jitter and simple copy-paste.
base: maskrcnn_coco.yaml
train:
  skip_empty: true
  repeat_threshold: 0.001  # Repeats images of classes rarer than this: few in COCO, most in LVIS.
  steps:
    - scale_jitter: {width: 1024, height: 1024, ratio: [0.1, 2.0]}
    - crop: {width: 1024, height: 1024}
    - flip: {prob: 0.5}
    - pad: {width: 1024, height: 1024, color: [128, 128, 128]}
    - copy_paste: {prob: 0.5}
eval:
  steps:
    - rescale: {width: 1024, height: 1024}
    - pad: {width: 1024, height: 1024, color: [128, 128, 128]}
output:
  max_instances: auto
training:
  epochs: 100
  lr: 0.1
  lr_batch_size: 64
  weight_decay: 0.00004
  milestones: [0.889, 0.963]
