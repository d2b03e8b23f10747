"""A module for each file format, with its structs, its reader and its writer."""
