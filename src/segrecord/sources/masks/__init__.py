"""What the sources of label maps share: finding mask files, describing what they mean, and reading them.

| Step | Modules |
|---|---|
| Find the splits, and pair images with masks | `layouts`, `patterns`, `folder_names`, `pairs`, `lists` |
| Read the class table | `class_tables`, `table_rows` |
| Read all masks once, and decide what they mean | `survey`, `table_choice`, `rules`, `mask_sets` |
| Read one image's labels, deciding nothing | `readers`, `instances` |
"""
