"""From a dataset to records, in four steps that `run` joins: list, plan, execute and publish."""
