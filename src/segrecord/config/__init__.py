"""Typed options, loaded from YAML."""

from segrecord.config.experiment import Config
from segrecord.config.yaml_files import dump_config, is_dump, read_config

__all__ = ["Config", "dump_config", "is_dump", "read_config"]
