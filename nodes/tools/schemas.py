"""Moved to `base/schemas.py`."""

from glassloop.base.schemas import json_schema_faults as json_schema_faults
