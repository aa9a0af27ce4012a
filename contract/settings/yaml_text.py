"""The released path of `contract.yaml_text`, which a rig imports without pydantic."""

from slowloop.contract.yaml_text import MAX_BYTES, MAX_NESTING, MAX_VALUES, dump_yaml, parse_yaml

__all__ = ["MAX_BYTES", "MAX_NESTING", "MAX_VALUES", "dump_yaml", "parse_yaml"]
