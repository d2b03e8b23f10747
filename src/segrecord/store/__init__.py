"""Stored records: their schema, codecs and manifest, and the `Records` protocol that all readers share."""
