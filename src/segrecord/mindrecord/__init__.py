"""All that knows MindRecord's bytes and MindSpore's FileWriter."""
