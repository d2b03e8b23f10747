"""`segrecord audit`: finding what is wrong with a dataset.

Dataset ─┬─ survey ─ duplicates ──────────────────┬─ Report ─ a page, and JSON
         └─ predictions ─ comparisons ─ suspects ─┘
"""
