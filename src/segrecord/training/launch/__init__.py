"""Starting a job on several devices with msrun, and watching over its ranks."""
