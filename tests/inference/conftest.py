from tests.training.conftest import cpu, no_plots, shapes

__all__ = ["cpu", "no_plots", "shapes"]
