"""What a traced function gets in place of arrays and results."""

import gc
import math
import numbers
import operator
import sys
from collections.abc import Callable, Iterator
from functools import lru_cache
from types import FrameType, FunctionType, ModuleType
from typing import Any, NoReturn, Protocol

from .._base.backends import stand_in_classes
from .._base.symbolic import SymBool, SymFloat, SymInt
from .._ops.op import Op
from .bytecode import classes_asked_about
from .stack_traces import is_users
from .steps import Aspect, Value
from .trees import map_leaves

_BINARY = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()  # noqa: SIM905
_COMPARISONS = ("lt", "le", "eq", "ne", "gt", "ge")
_CONVERSIONS: dict[str, Callable[[Any], object]] = {
    "__index__": operator.index,
    "__float__": float,
    "__complex__": complex,
}


class Recorder(Protocol):
    """What a stand-in needs of its trace. `Tracer` implements it, and explains each member."""

    failure: str | None
    is_running: bool

    def check(self, value: Value, aspect: Aspect, real: object) -> Any: ...
    def probe(self, error: str) -> None: ...
    def now(self) -> int: ...
    def check_as_of(self, moment: int, value: Value, aspect: Aspect, expected: object) -> None: ...
    def require_running(self) -> None: ...


class Traced:
    """Belongs to one trace, and records there whatever is read from it."""

    __slots__ = ()
    _tracer: Recorder
    _value: Value
    _real: Any

    def __init__(self, tracer: Recorder, value: Value, real: object) -> None:
        self._tracer = tracer  # type: ignore[misc]
        self._value = value  # type: ignore[misc]
        self._real = real

    def _read(self, aspect: Aspect) -> Any:
        return self._tracer.check(self._value, aspect, self._real)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """What `isinstance` asks for, once the stand-in's own class has not matched."""
        asked = classes_asked_about(sys._getframe(1)) if self._tracer.is_running else None
        kind = type(innermost(self))
        # No array or number is a list, whatever its backend, so that answer needs no check.
        if asked is None or all(_is_other_container(cls, kind) for cls in asked):
            return type(self)
        # C code that is told that this is a tensor reads it as one, and crashes. So does the
        # `isinstance` of torch's old classes, such as FloatTensor.
        is_tensor = any(base.__module__ == "torch" for base in kind.__mro__)
        if is_tensor and any(cls is ... or type(cls).__name__ == "tensortype" for cls in asked):
            self._tracer.failure = "TypeError from isinstance of a stand-in"
            raise TypeError("this isinstance cannot be traced: name torch.Tensor, and read dtype")
        return self._read("type")

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return int(self._read("ndim"))

    @property
    def shape(self) -> tuple[int, ...]:
        """Only the dimensions that are read become checks."""
        ndim, moment, shape = self.ndim, self._tracer.now(), self._real.shape
        return Shape(Dimension(self, index, shape, moment) for index in range(ndim))

    @property
    def dtype(self) -> Any:
        """The backend's own."""
        self._read("dtype")
        return self._real.dtype


def _is_other_container(cls: Any, kind: type) -> bool:
    return any(cls is each for each in (list, tuple, dict, str, slice)) and not issubclass(
        kind, cls
    )


class StandIn(Traced):
    """An array, or another object that can only go into ops."""

    __slots__ = ("__weakref__", "_real", "_tracer", "_value")

    @classmethod
    def __fastdispatch__(cls, op: Op[..., Any], args: object, kwargs: object) -> NoReturn:
        # Its trace's mode would have taken the call before any wrapper.
        raise RuntimeError(
            f"{op.name} got a stand-in outside its trace: that has ended, or runs in another "
            "thread. Return the value from the traced function, and call the graph for real ones."
        )

    def _refuse(self, use: str) -> NoReturn:
        self._tracer.require_running()
        error = f"TypeError from {use} of a stand-in"
        # Binding tries to convert it, and fd.overloads goes on to the next op if that fails.
        if use in _CONVERSIONS and not _converts(innermost(self), use):
            self._tracer.probe(error)
        else:
            self._tracer.failure = error
        raise TypeError(
            f"{use} cannot be traced: a stand-in can only go into ops and show its shape, ndim "
            "and dtype. Make this step an op."
        )

    def __getattr__(self, name: str) -> NoReturn:
        if name in StandIn.__slots__:
            raise AttributeError(name)
        # Python also comes here when `shape` or `dtype` fails because the real object lacks it.
        is_absent = name.startswith("_") and not hasattr(type(innermost(self)), name)
        if is_absent or hasattr(Traced, name):
            raise AttributeError(name)
        self._refuse(f".{name}")

    def __repr__(self) -> str:
        return f"<stand-in for a {type(self._real).__name__}>"


stand_in_classes.append(StandIn)


def _converts(real: object, use: str) -> bool:
    try:
        _CONVERSIONS[use](real)
    except Exception:  # noqa: BLE001 - each library refuses in its own way
        return False
    return True


def _refusing(name: str) -> Callable[..., NoReturn]:
    def method(self: StandIn, /, *args: object, **kwargs: object) -> NoReturn:
        self._refuse(f"__{name}__")

    return method


for _name in (
    *_BINARY,
    *(f"r{name}" for name in _BINARY),
    *_COMPARISONS,
    *"neg pos abs invert bool int index float complex len iter contains getitem setitem".split(),  # noqa: SIM905
    *"array array_ufunc array_function dlpack reduce_ex".split(),  # noqa: SIM905
):
    setattr(StandIn, f"__{_name}__", _refusing(_name))


class _ActsAsItsGuard:
    """Arithmetic on it, and comparing it, read its value."""

    __slots__ = ()

    def guard(self) -> Any:
        raise NotImplementedError

    def __format__(self, spec: str) -> str:
        return format(self.guard(), spec)

    # Without these three, NumPy would make an array of objects. `__array__` would make it an array
    # for dispatch too, and unlike a plain number would widen the dtype of what it is combined with.
    def __array_ufunc__(self, ufunc: Any, method: str, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(ufunc, method)(*map(plain, args), **map_leaves(plain, kwargs))

    def __array_function__(self, function: Any, types: object, args: Any, kwargs: Any) -> Any:
        is_found = False

        def settle(leaf: object) -> object:
            nonlocal is_found
            is_found |= leaf is self
            return plain(leaf)

        args, kwargs = map_leaves(settle, (args, kwargs))
        return function(*args, **kwargs) if is_found else NotImplemented

    @property
    def __array_struct__(self) -> Any:
        return sys.modules["numpy"].asarray(self.guard()).__array_struct__


def plain(value: object) -> Any:
    """Return the number that a traced one stands for, and anything else as it is."""
    return value.guard() if isinstance(value, _ActsAsItsGuard) else value


def _forwarding(fn: Callable[..., Any], is_reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: object) -> Any:
        return fn(*map(plain, reversed(operands) if is_reflected else operands))

    return method


for _name in (*_BINARY, *_COMPARISONS, "neg", "pos", "abs", "invert"):
    setattr(_ActsAsItsGuard, f"__{_name}__", _forwarding(getattr(operator, f"__{_name}__")))
for _name in _BINARY:
    setattr(_ActsAsItsGuard, f"__r{_name}__", _forwarding(getattr(operator, f"__{_name}__"), True))
for _fn in (bool, int, float, complex, str, hash, round, divmod, math.floor, math.ceil, math.trunc):
    setattr(_ActsAsItsGuard, f"__{_fn.__name__}__", _forwarding(_fn))
_ActsAsItsGuard.__rdivmod__ = _forwarding(divmod, True)  # type: ignore[attr-defined]


class Number(_ActsAsItsGuard, Traced):
    """A result that can go into ops unread. Reading it makes its value a check."""

    __slots__ = ("_real", "_tracer", "_value")

    def guard(self) -> Any:
        """Return the value."""
        return self._read("value")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or hasattr(Traced, name):
            raise AttributeError(name)
        return getattr(self.guard(), name)

    def __repr__(self) -> str:
        if self._tracer.is_running and is_users(sys._getframe(1).f_code):
            return repr(self.guard())
        return f"<traced {type(self._real).__name__}>"


class TracedBool(Number, SymBool):
    """An op's bool result."""

    __slots__ = ()


class TracedInt(Number, SymInt):
    """An op's int result."""

    __slots__ = ()


class TracedFloat(Number, SymFloat):
    """An op's float result."""

    __slots__ = ()


@lru_cache(maxsize=64)
def number_class(kind: type) -> type[Number] | None:
    """Return what stands in for a result of that class, if it is a real number."""
    if kind is bool or (kind.__module__ == "numpy" and kind.__name__ in ("bool", "bool_")):
        return TracedBool
    if issubclass(kind, numbers.Integral):
        return TracedInt
    is_float = issubclass(kind, numbers.Real) and not issubclass(kind, numbers.Rational)
    return TracedFloat if is_float else None


class Dimension(_ActsAsItsGuard, SymInt):
    """An item of a `Shape`, as code sees it that reads the tuple directly."""

    __slots__ = ("_array", "_index", "_moment", "_shape")

    def __init__(self, array: Traced, index: int, shape: Any, moment: int) -> None:
        self._array = array
        self._index = index
        # A write may change the array's shape before this item of it is read.
        self._shape = shape
        self._moment = moment

    def guard(self) -> Any:
        """Return the size."""
        size = self._shape[self._index]
        self._array._tracer.check_as_of(self._moment, self._array._value, self._index, size)
        return size

    def __repr__(self) -> str:
        return repr(self.guard())


class Shape(tuple[Any, ...]):
    """A tuple whose items become checks as they are read."""

    __slots__ = ()

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return Shape(item) if isinstance(index, slice) else item.guard()

    def __iter__(self) -> Iterator[int]:
        return map(plain, super().__iter__())


def innermost(real: object) -> object:
    """Return the value behind an enclosing trace's stand-in, without adding a check there."""
    while isinstance(real, Traced):
        real = real._real
    return real


def hides_stand_in(output: object, tracer: object) -> bool:
    """Whether one of that trace's is inside the object, where no replay would replace it."""
    seen: set[int] = set()
    pending: list[Any] = [output]
    while pending:
        each = pending.pop()
        kind = type(each)
        if id(each) in seen or issubclass(kind, type | ModuleType | FrameType | Value | Op):
            continue
        seen.add(id(each))
        if issubclass(kind, Traced):
            if each._tracer is tracer:
                return True
        elif kind is FunctionType:  # whose globals lead to the whole process
            pending += each.__closure__ or ()
            pending += each.__defaults__ or ()
        else:
            pending += gc.get_referents(each)
    return False
