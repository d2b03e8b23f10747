"""All that knows MindRecord's bytes: a reader and a writer that need no MindSpore."""
