"""Keys, key sets, and the keys that objects carry."""

import copy
import gc
import importlib
import pickle
import sys
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastdispatch as fd


@pytest.mark.parametrize(
    ("name", "priority"),
    {"dask": 100, "torch": 0, "jax": 0, "cupy": 0, "scipy.sparse": -50, "numpy": -100}.items(),
)
def test_common_backends_exist_from_the_start(name, priority):
    assert (fd.key(name).name, fd.key(name).priority) == (name, priority)


def test_importing_imports_no_array_library(run_python):
    code = """
        op = fd.define("a::f(Tensor x, bool b, int n, float r) -> Any")
        op.register("default", lambda *args: args)
        op(object(), True, 1, 2)
        print({"numpy", "torch", "jax", "scipy", "dask"} & set(sys.modules))
    """
    assert run_python(code) == "set()"


def test_asking_again_gives_the_same_key(layers, unique):
    name = unique()
    made = fd.backend(name)
    assert made.priority == 0
    assert made == fd.backend(name) == fd.backend(name, priority=0) == fd.key(name)
    assert len({layers.high, fd.layer("tests.high"), fd.layer("tests.high", priority=20)}) == 1
    assert made != layers.high
    assert name in repr(made)


@pytest.mark.usefixtures("layers")
@pytest.mark.parametrize(
    ("make", "name", "options"),
    [
        (fd.layer, "numpy", {}),
        (fd.backend, "tests.high", {}),
        (fd.backend, "numpy", {"priority": 0}),
        (fd.layer, "tests.high", {"priority": 0}),
        (fd.layer, "tests.high", {"reentrant": True}),
        (fd.layer, "tests.reentrant", {"reentrant": False}),
    ],
)
def test_asking_again_with_another_kind_or_setting_is_refused(make, name, options):
    with pytest.raises(fd.RegistrationError, match=name):
        make(name, **options)


@pytest.mark.parametrize("use", [fd.key, fd.KeySet, fd.include, fd.exclude, fd.enable])
def test_an_unknown_name_suggests_close_ones(use):
    with pytest.raises(LookupError, match=r"(?s)nunpy.*numpy"):
        use("nunpy")


@pytest.mark.parametrize("use", [fd.key, fd.KeySet, fd.include, fd.backend, fd.layer])
@pytest.mark.parametrize("value", [3, None, b"numpy"])
def test_what_is_neither_key_nor_name_is_a_type_error(use, value):
    with pytest.raises(TypeError):
        use(value)


@pytest.mark.parametrize("make", [fd.backend, fd.layer])
@pytest.mark.parametrize("name", ["", "default", "a\0b"])
def test_unusable_names_are_refused(make, name):
    with pytest.raises(ValueError, match=r"name|empty"):
        make(name)


def test_keys_and_key_sets_survive_pickle_and_copy(layer):
    for value in (layer, fd.key("numpy"), fd.KeySet(layer, "numpy")):
        assert pickle.loads(pickle.dumps(value)) == copy.deepcopy(value) == value


def test_a_key_pickles_by_name(run_python, layers):
    code = """
        import pickle
        high = fd.layer("tests.high", priority=20)  # the first layer here, and not in the parent
        print(pickle.loads(bytes.fromhex(sys.argv[1])) == high)
    """
    assert run_python(code, pickle.dumps(layers.high).hex()) == "True"


def test_one_key_or_tag_too_many_is_refused_and_the_last_ones_work(run_python):
    code = """
        def fill(make, stem):
            made = []
            try:
                while True:
                    made.append(make(f"{stem}{len(made)}"))
            except fd.RegistrationError:
                return made

        layers, backends, tags = fill(fd.layer, "l"), fill(fd.backend, "b"), fill(fd.Tag, "t")
        op = fd.define("a::f() -> Any", tags=[tags[-1]])
        op.register(backends[-1], lambda: "backend")
        op.register(layers[-1], lambda: "layer " + op.below(layers[-1])())
        with fd.include(layers[-1], backends[-1]):
            print(len(layers), len(backends) + 6, len(tags) + 4, op(), tags[-1] in op.tags)
    """
    assert run_python(code) == "50 1022 64 layer backend True"


def test_a_key_set_iterates_in_dispatch_order(layers):
    keys = fd.KeySet("dask", layers.low, layers.second, "tests.high", layers.first)
    assert list(keys) == [layers.high, layers.first, layers.second, layers.low, fd.key("dask")]


def test_a_key_set_holds_one_backend_at_most():
    with pytest.raises(ValueError, match=r"numpy.*torch"):
        fd.KeySet("numpy", "torch")
    with pytest.raises(ValueError, match=r"numpy.*torch"):
        fd.KeySet("numpy") | fd.KeySet("torch")
    assert list(fd.KeySet("numpy") - fd.KeySet("torch")) == [fd.key("numpy")]


NAMES = ["tests.high", "tests.first", "tests.second", "tests.low", "jax"]


@pytest.mark.usefixtures("layers")
@given(st.sets(st.sampled_from(NAMES)), st.sets(st.sampled_from(NAMES)))
def test_key_sets_behave_as_sets(a, b):
    left, right = fd.KeySet(*a), fd.KeySet(*b)
    assert {key.name for key in left | right} == a | b
    assert {key.name for key in left - right} == a - b
    assert {name for name in [*NAMES, "numpy", "torch"] if name in left} == a
    assert (left == right, bool(left), len(left)) == (a == b, bool(a), len(a))
    assert hash(left | right) == hash(right | left)


def test_a_class_has_the_backend_of_its_nearest_declared_base(new_backend):
    base_key, base = new_backend()
    middle_key, middle = new_backend(bases=(base,))
    assert fd.backend_of(type("Child", (base,), {})()) == base_key
    assert fd.backend_of(type("Grandchild", (middle,), {})()) == middle_key


def test_a_second_claim_on_a_class_is_refused_and_changes_nothing(new_backend, unique):
    key, claimed = new_backend()
    free, name = type("Free", (), {}), unique()
    with pytest.raises(fd.RegistrationError, match=key.name):
        fd.backend(name, types=(free, claimed))
    assert (fd.backend_of(claimed()), fd.backend_of(free())) == (key, None)
    with pytest.raises(LookupError):
        fd.key(name)
    assert fd.backend(key.name, types=(claimed,)) == key


def test_a_class_that_a_built_in_backend_names_cannot_be_claimed(unique):
    with pytest.raises(fd.RegistrationError, match="numpy"):
        fd.backend(unique(), types=(np.ndarray,))


@pytest.mark.parametrize("bad", [3, "NoModule", np.ones(1)])
def test_types_takes_only_classes_and_dotted_names(unique, bad):
    name = unique()
    with pytest.raises((TypeError, ValueError)):
        fd.backend(name, types=(bad,))
    with pytest.raises(LookupError):
        fd.key(name)


def test_a_class_named_by_string_is_found_once_it_is_imported(write_module, unique):
    module = write_module("class Grid: pass\nclass Fine(Grid): pass")
    key = fd.backend(unique(), types=(f"{module}.Grid",))
    assert fd.backend_of(object()) is None
    assert module not in sys.modules
    assert fd.backend_of(importlib.import_module(module).Fine()) == key


def test_a_claim_reaches_classes_that_were_already_seen(unique):
    base = type("Base", (), {})
    child = type("Child", (base,), {})
    assert fd.backend_of(child()) is None
    key = fd.backend(unique(), types=(base,))
    assert fd.backend_of(child()) == key


def test_keys_follow_later_changes_to_the_class(new_backend, layer):
    (key_a, a), (key_b, b) = new_backend(), new_backend()
    x = type("Child", (a,), {})()
    assert fd.keys_of(x) == fd.KeySet(key_a)
    a.__fastdispatch_keys__ = fd.KeySet(layer)
    assert fd.keys_of(x) == fd.KeySet(key_a, layer)
    type(x).__bases__ = (b,)
    assert fd.keys_of(x) == fd.KeySet(key_b)
    x.__class__ = a
    del a.__fastdispatch_keys__
    assert fd.keys_of(x) == fd.KeySet(key_a)


def test_short_lived_classes_are_neither_confused_nor_kept(new_backend):
    backends = [new_backend() for _ in range(3)]
    seen = []
    for index in range(3000):
        key, base = backends[index % 3]
        cls = type("Passing", (base,), {})
        assert fd.backend_of(cls()) == key
        seen.append(weakref.ref(cls))
    del cls
    gc.collect()
    assert not any(each() for each in seen)


def test_numpy_claims_only_ndarray_and_memmap(tmp_path):
    mapped = np.memmap(tmp_path / "data", mode="w+", shape=2)
    assert fd.backend_of(np.ones(1)) == fd.backend_of(mapped) == fd.key("numpy")
    assert fd.backend_of(np.ma.ones(1)) is None
    assert fd.backend_of(np.ones(1).view(type("WithUnits", (np.ndarray,), {}))) is None


def test_a_numpy_scalar_selects_numpy_only_when_nothing_else_gives_a_backend(new_backend):
    key, lowest = new_backend(priority=-1000)
    assert fd.backend_of(np.float64(1), 2.0) == fd.key("numpy")
    assert fd.backend_of(np.float32(1), lowest()) == fd.backend_of(lowest(), np.int8(1)) == key
    assert fd.backend_of(np.float32(1), lowest(), np.ones(1)) == fd.key("numpy")
    with fd.include(key):
        assert fd.backend_of(np.float64(1)) == key


@pytest.mark.parametrize("value", [1, 2.5, "text", None, object(), {}, np.ndarray])
def test_other_objects_carry_no_key(value):
    assert fd.keys_of(value) == fd.KeySet()
    assert fd.backend_of(value, np.ones(1)) == fd.key("numpy")


@pytest.mark.parametrize("protocol", ["__array__", "__dlpack__", "__array_namespace__"])
def test_an_undeclared_array_leaves_a_call_with_no_backend(protocol):
    assert fd.backend_of(np.ones(1), type("Unknown", (), {protocol: lambda self: 1})()) is None


def test_instances_carry_keys_by_default_slot_or_property(layers):
    class Default:
        __fastdispatch_keys__ = fd.KeySet(layers.low)

    class Slot:
        __slots__ = ("__fastdispatch_keys__",)

    class Property:
        __fastdispatch_keys__ = property(lambda self: fd.KeySet(layers.high))

    changed, filled = Default(), Slot()
    changed.__fastdispatch_keys__ = filled.__fastdispatch_keys__ = fd.KeySet(layers.first)
    found = [list(fd.keys_of(x)) for x in (Default(), changed, Slot(), filled, Property())]
    assert found == [[layers.low], [layers.first], [], [layers.first], [layers.high]]


def test_an_instances_backend_replaces_its_classs(new_backend):
    _, cls = new_backend(priority=1000)
    cls.__fastdispatch_keys__ = fd.KeySet("numpy")
    assert fd.keys_of(cls()) == fd.KeySet("numpy")


def test_classes_without_the_attribute_are_never_probed(layer):
    probes = []

    class Watchful:
        def __getattr__(self, name):
            probes.append(name)
            return fd.KeySet(layer)

    assert (fd.keys_of(Watchful()), probes) == (fd.KeySet(), [])


def test_a_fault_in_an_instances_keys_is_reported(op):
    op.register("default", lambda x: x)
    with pytest.raises(ZeroDivisionError):
        op(type("Broken", (), {"__fastdispatch_keys__": property(lambda self: 1 / 0)})())
    with pytest.raises(TypeError, match="KeySet"):
        op(type("Wrong", (), {"__fastdispatch_keys__": ["numpy"]})())


def test_torch_tensors_and_parameters_are_claimed():
    torch = pytest.importorskip("torch")
    assert fd.backend_of(np.ones(1), torch.ones(1)) == fd.key("torch")
    assert fd.backend_of(torch.nn.Parameter(torch.ones(1))) == fd.key("torch")


def test_jax_arrays_and_tracers_are_claimed():
    jax = pytest.importorskip("jax")
    seen = [fd.backend_of(jax.numpy.ones(1))]
    jax.make_jaxpr(lambda x: seen.append(fd.backend_of(x)))(1.0)
    assert seen == [fd.key("jax")] * 2


def test_sparse_arrays_and_matrices_are_claimed():
    sparse = pytest.importorskip("scipy.sparse")
    for make in (sparse.csr_array, sparse.coo_matrix, sparse.dok_array):
        assert fd.backend_of(np.ones(1), make(np.eye(2))) == fd.key("scipy.sparse")


def test_dask_arrays_are_claimed():
    array = pytest.importorskip("dask.array")
    assert fd.backend_of(np.ones(1), array.ones(2)) == fd.key("dask")
