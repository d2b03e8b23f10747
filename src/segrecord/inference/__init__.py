"""Using a trained model: finding and reading its checkpoint, predicting with it and exporting it.

`runs` and `datasets` need no MindSpore, and `predict` imports it only when it loads the model.
"""
