"""What the sources of label maps share: finding mask files, deciding what they mean, and reading them.

| Step | Modules |
|---|---|
| Find the splits, and pair images with masks | `layouts`, `folder_names`, `pairs` |
| Read the class table | `class_tables`, `table_rows` |
| Gather the masks' values, and decide their classes | `survey`, `meanings` |
| Read one image's labels | `readers`, `instances` |
"""
