"""Run as a program: Ultralytics' own loader reads each data.yaml, and its masks are saved beside that.

It is a process of its own because importing Ultralytics changes OpenCV, Pillow and the environment.
"""

import pickle
import sys
from importlib import metadata
from pathlib import Path
from unittest import mock

# It asks for torchvision's version on import. Its loader does not use torchvision, which is not installed.
with mock.patch.object(
    metadata, "version", lambda name, ask=metadata.version: ask(name.replace("torchvision", "torch"))
):
    from ultralytics import settings
    from ultralytics.data import utils
    from ultralytics.data.dataset import YOLODataset

settings.update(sync=False)
utils.check_font = lambda *_: None  # It would download one.
for file in sys.argv[1:]:
    data = utils.check_det_dataset(file, autodownload=False)
    side = 640 if data["channels"] == 3 else 64  # The images with other bands are not to be resized.
    dataset = YOLODataset(data["train"], data=data, task="segment", augment=False, imgsz=side)
    images = {}
    for label in dataset.labels:
        height, width = label["shape"]
        masks = [
            utils.polygon2mask((height, width), [(each * (width, height)).ravel()])
            for each in label["segments"]
        ]
        images[Path(label["im_file"]).name] = label["cls"].ravel().astype(int).tolist(), masks
    validated = data["val"] and YOLODataset(data["val"], data=data, task="segment", augment=False).im_files
    read = {"names": list(data["names"].values()), "images": images, "columns": list(dataset[0])}
    if data["channels"] != 3:
        read["pixels"] = [dataset.load_image(n)[0] for n in range(len(dataset))]
    read["val"] = sorted(Path(name).name for name in validated or ())
    Path(file).with_suffix(".pickle").write_bytes(pickle.dumps(read))
