"""Drawn rows of any schema, and MindSpore's own two readers as their oracle."""

import numpy as np

NUMBERS = ["int32", "int64", "float32", "float64"]
COLUMNS = [
    *({"type": kind} for kind in [*NUMBERS, "string", "bytes"]),
    *({"type": kind, "shape": shape} for kind in NUMBERS for shape in ([-1], [-1, 3], [2, 2])),
]
MIXED = {"name": COLUMNS[4], "data": COLUMNS[5], "ids": COLUMNS[6], "more": COLUMNS[5], "size": COLUMNS[0]}


def draw_value(column, rng):
    kind, shape = column["type"], column.get("shape")
    if kind == "bytes":
        return rng.bytes(int(rng.integers(1, 3000))) + b"\0"
    if kind == "string":
        return "".join(rng.choice(list("aé猫 '\"1"), rng.integers(0, 200)))
    sizes = [int(rng.integers(1, 40)) if side < 0 else side for side in shape or [1]]
    if kind.startswith("int"):  # of every width and sign
        limits = np.iinfo(kind)
        values = rng.integers(limits.min, limits.max, sizes, endpoint=True)
        values >>= rng.integers(0, limits.bits, sizes)
    else:
        values = rng.normal(size=sizes)
    return values.astype(kind) if shape else values.astype(kind).item()


def draw_rows(columns, count, seed=0):
    rng = np.random.default_rng(seed)
    return [{name: draw_value(column, rng) for name, column in columns.items()} for _ in range(count)]


def write_with_mindspore(path, columns, count, seed=0, files=1, step=7, header_size=2**14, indexed=()):
    from mindspore.mindrecord import FileWriter

    rows, writer = draw_rows(columns, count, seed), FileWriter(str(path), files)
    writer.set_header_size(header_size)
    writer.set_page_size(2**15)
    writer.add_schema(columns, "drawn")
    if indexed:
        writer.add_index(list(indexed))
    for start in range(0, count, step):
        writer.write_raw_data(rows[start : start + step])
    writer.commit()
    return rows


def comparable(row):
    def plain(value):
        if isinstance(value, np.ndarray) and value.dtype.kind == "S":
            return value.tobytes()
        if isinstance(value, np.ndarray):
            return (value.dtype.name, value.tolist()) if value.ndim else value.item()
        return bytes(value) if isinstance(value, memoryview) else value

    return {name: plain(value) for name, value in row.items()}


def by_minddataset(paths, **options):
    """`paths` is a list of files, or one file that names the others of its set."""
    from mindspore.dataset import MindDataset

    files = list(map(str, paths)) if isinstance(paths, list) else str(paths)
    dataset = MindDataset(files, **{"shuffle": False, "num_parallel_workers": 1, **options})
    return list(map(comparable, dataset.create_dict_iterator(num_epochs=1, output_numpy=True)))


def by_filereader(paths):
    from mindspore.mindrecord import FileReader

    reader = FileReader(list(map(str, paths)) if isinstance(paths, list) else str(paths), num_consumer=1)
    try:
        return list(map(comparable, reader.get_next()))
    finally:
        reader.close()


def rows_of(file):
    """By our own reader."""
    return [comparable(file.row(index)) for index in range(len(file))]
