"""PyTorch's operator dispatcher as a small library, for any array type."""

import atexit as _atexit
import os as _os

from . import _classes, _core, _decorate, _origin, _tags
from ._classes import backend, backend_of, keys_of
from ._core import (
    Argument,
    DispatchError,
    RegistrationError,
    Schema,
    SchemaError,
    exclude,
    include,
    overloads,
    parse_schema,
    return_and_correct_aliasing,
)
from ._function_op import op
from ._keys import Key, KeySet, key, layer
from ._mode import Mode
from ._op import Op
from ._registration import Registration, fallback
from ._registry import define, load_library, ops
from ._scope import resolution_callback
from ._state import capture_state, disable, enable, local_keys
from ._symbolic import SymBool, SymInt
from ._tags import Tag

__version__ = "0.1.0"

__all__ = [
    "Argument",
    "DispatchError",
    "Key",
    "KeySet",
    "Mode",
    "Op",
    "Registration",
    "RegistrationError",
    "Schema",
    "SchemaError",
    "SymBool",
    "SymInt",
    "Tag",
    "backend",
    "backend_of",
    "capture_state",
    "define",
    "disable",
    "enable",
    "exclude",
    "fallback",
    "include",
    "key",
    "keys_of",
    "layer",
    "load_library",
    "local_keys",
    "op",
    "ops",
    "overloads",
    "parse_schema",
    "resolution_callback",
    "return_and_correct_aliasing",
]

_core.connect(
    key_class=Key,
    key_set_class=KeySet,
    tag_class=Tag,
    tag_set_class=_tags.TagSet,
    op_class=Op,
    class_name=_classes.class_name,
    locate=_origin.locate,
    classify=_classes.classify,
    decorate=_decorate.decorate,
    from_dlpack=_classes.from_dlpack,
)
_tags.add_standard_tags()
_atexit.register(_core.begin_exit)
if hasattr(_os, "register_at_fork"):
    _os.register_at_fork(after_in_child=_core.reset_after_fork)
