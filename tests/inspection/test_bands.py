"""What `info` and `bench` say of records of any bands."""

import json

import numpy as np
import pytest

from tests.inspection import band_sets
from tests.inspection.preview.conftest import write_config


def test_each_band_has_its_figures(run, tmp_path):
    images = band_sets.images(3, "float32")
    images[:, :12, :, 0], images[..., 2] = np.nan, np.nan
    band_sets.written(tmp_path, images)
    split = json.loads(run("info", tmp_path, "--json").out)["splits"]["train"]
    assert (split["bands"], split["dtype"]) == (3, "float32")
    *described, empty = split["band_statistics"]
    lines = [line.split() for line in run("info", tmp_path).out.splitlines()]
    assert ["bands", "3", "bands", "of", "float32"] in lines
    for number, (band, share) in enumerate(zip(described, ("25.00%", "none")), 1):
        values = images[..., number - 1].astype(float)
        known = values[~np.isnan(values)]
        figures = {name: getattr(known, name)() for name in ("min", "max", "mean", "std")}
        assert band == pytest.approx(
            {**figures, "pixels": known.size, "no_data_pixels": values.size - known.size}
        )
        assert [str(number), *(f"{value:.5g}" for value in figures.values()), share] in lines
    assert (empty["mean"], empty["pixels"]) == (None, 0) and ["3", *"----", "100.00%"] in lines


def test_hundreds_of_bands_fit_a_screen(run, tmp_path):
    records = band_sets.written(tmp_path / "records", band_sets.images(200))
    band_sets.written(records, band_sets.images(200) + 1, split="val")
    text = run("info", records, "--config", write_config(tmp_path / "c.yaml")).out
    assert len(text.splitlines()) < 70 and max(map(len, text.splitlines())) < 200
    assert "184 more" in text and "\n    200 " in text
    assert len(json.loads(run("info", records, "--json").out)["splits"]["train"]["band_statistics"]) == 200


@pytest.mark.parametrize(("bands", "dtype"), [(13, "int16"), (3, "uint8")])
def test_a_config_shows_what_auto_comes_to(run, tmp_path, bands, dtype):
    images = band_sets.images(bands, dtype)
    records = band_sets.written(tmp_path / "records", images)
    band_sets.written(records, images // 2, split="val")
    config = write_config(tmp_path / "c.yaml", output={"bands": [3, 1], "mean": "auto", "std": "auto"})
    modes = json.loads(run("info", records, "--config", config, "--json").out)["config"]
    mean, std = images[..., [2, 0]].mean((0, 1, 2)), images[..., [2, 0]].std((0, 1, 2))
    for mode in (modes["train"], modes["eval"]):
        assert mode["bands"] == [3, 1] and np.allclose([mode["mean"], mode["std"]], [mean, std])
    assert f"  mean      {mean[0]:.5g}, {mean[1]:.5g}\n" in run("info", records, "--config", config).out


def test_bench_measures_the_chosen_bands(run, tmp_path):
    records = band_sets.written(tmp_path / "records", band_sets.images(13))
    output = {"bands": list(range(1, 11)), "dtype": "float32"}
    config = write_config(tmp_path / "c.yaml", records=str(records), batch_size=3, output=output)
    figures = json.loads(run("bench", config, "--seconds", 0.01, "--json").out)
    assert figures["batch_mb"] == round(3 * (10 + 1) * 128 * 64 * 4 / 1e6, 1)  # with the label map
