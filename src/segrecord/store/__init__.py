"""Records on disk: the schema of each format version, the manifest and the codecs; the `Records` protocol."""
