"""The yardstick of `starting.py`: timm's ResNet-18 with an FPN head, in PyTorch, on a config's own batches.

    python benchmarks/torch_fpn.py CONFIG

It trains with AdamW at 0.001 in one cycle, with nothing frozen, and prints the mIoU on the evaluation split.
"""

from __future__ import annotations

import json
import sys

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional

import segrecord

_WIDTHS, _HEAD = (64, 128, 256, 512), 64


class Block(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        stride = width // inputs
        self.conv1, self.bn1 = nn.Conv2d(inputs, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, 1, 1, bias=False), nn.BatchNorm2d(width)
        shortcut = nn.Conv2d(inputs, width, 1, stride, bias=False), nn.BatchNorm2d(width)
        self.downsample = nn.Sequential(*shortcut[: 2 * (stride > 1)])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


class Net(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        for n, (inputs, width) in enumerate(zip((64, *_WIDTHS), _WIDTHS), 1):
            self.add_module(f"layer{n}", nn.Sequential(Block(inputs, width), Block(width, width)))
        weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
        self.load_state_dict({name: array for name, array in weights.items() if not name.startswith("fc.")})
        self.lateral = nn.ModuleList(nn.Conv2d(width, _HEAD, 1) for width in _WIDTHS)
        merge = nn.Conv2d(_HEAD, _HEAD, 3, 1, 1), nn.BatchNorm2d(_HEAD), nn.ReLU()
        self.head = nn.Sequential(*merge, nn.Conv2d(_HEAD, classes, 1))

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        x, levels = functional.max_pool2d(self.bn1(self.conv1(image)).relu(), 3, 2, 1), []
        for n, lateral in enumerate(self.lateral, 1):
            x = self.get_submodule(f"layer{n}")(x)
            levels.append(lateral(x))
        x = levels.pop()
        for level in reversed(levels):
            x = level + functional.interpolate(x, level.shape[2:], mode="bilinear")
        return functional.interpolate(self.head(x), image.shape[2:], mode="bilinear")


def main() -> None:
    torch.manual_seed(0)
    config = segrecord.load_config(sys.argv[1], ["output.dtype=float32"])
    loader = segrecord.create_loader(config, "train")
    classes = len(segrecord.open(f"{config.records}/train").classes)
    net = Net(classes)
    optimizer = torch.optim.AdamW(net.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.001, config.training.epochs * len(loader))
    for _ in range(config.training.epochs):
        for batch in loader:
            logits, labels = net(torch.from_numpy(batch["image"])), torch.from_numpy(batch["label_map"])
            optimizer.zero_grad()
            functional.cross_entropy(logits, labels.long(), ignore_index=255).backward()
            optimizer.step()
            schedule.step()
    confusion = np.zeros((classes, classes))
    with torch.no_grad():
        for batch in segrecord.create_loader(config, "eval"):  # CamVid's canvas has the images' own scale.
            predicted, known = (
                net.eval()(torch.from_numpy(batch["image"])).argmax(1),
                batch["label_map"] < classes,
            )
            np.add.at(confusion, (batch["label_map"][known], predicted.numpy()[known]), 1)
    ious = confusion.diagonal() / (confusion.sum(0) + confusion.sum(1) - confusion.diagonal())
    print(json.dumps({"miou": float(np.nanmean(ious))}))


if __name__ == "__main__":
    main()
