"""Schema, codecs, manifest, writer and reader: all that knows MindRecord's layout."""
