"""A manifest in the forms that commands print."""

from __future__ import annotations

from typing import Any

from segrecord.store.manifest import Manifest


def as_json(manifest: Manifest) -> dict[str, Any]:
    """The keys of `info --json`, which are public."""
    statistics = manifest.statistics
    labels = range(len(manifest.classes))
    return {
        "split": manifest.split,
        "task": manifest.task,
        "format_version": manifest.version,
        "source_format": manifest.source_format,
        "samples": manifest.rows,
        "videos": len(manifest.videos),
        "objects": statistics.objects,
        "crowds": statistics.crowds,
        "empty": statistics.empty,
        "unlabelled": statistics.unlabelled,
        "shards": len(manifest.shards),
        "bytes": sum(shard.bytes for shard in manifest.shards),
        "image_sizes": statistics.image_sizes,
        "classes": manifest.classes,
        "source_ids": manifest.source_ids,
        "class_images": [statistics.class_images.get(label, 0) for label in labels],
        "class_objects": [statistics.class_objects.get(label, 0) for label in labels],
        "problems": manifest.problems,
        "warnings": manifest.warnings,
    }


def counts(manifest: Manifest, rows: int) -> str:
    """One line: "128 images (2 empty), 939 objects (10 crowds), 81 classes"."""
    statistics = manifest.statistics

    def plural(count: int, noun: str) -> str:
        return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"

    kinds = {"empty": statistics.empty, "unlabelled": statistics.unlabelled}
    notes = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items() if count)
    parts = [plural(rows, "frame" if manifest.videos else "image") + (f" ({notes})" if notes else "")]
    if manifest.videos:
        parts.append(plural(len(manifest.videos), "video"))
    else:
        if statistics.objects:
            crowds = f" ({plural(statistics.crowds, 'crowd')})" if statistics.crowds else ""
            parts.append(plural(statistics.objects, "object") + crowds)
        parts.append(plural(len(manifest.classes), "class"))
    return ", ".join(parts)


def megabytes(size: float) -> str:
    return f"{size / 1e9:,.2f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"
