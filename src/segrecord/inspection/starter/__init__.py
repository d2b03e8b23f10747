"""A first config for a set of records: what `segrecord init` writes."""
