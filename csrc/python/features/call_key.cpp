// op.call_key: what a plan or an autotuned choice may depend on, as one hashable object.
#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <limits>

#include "core/base/text.h"
#include "python/arguments/bind_arguments.h"
#include "python/arrays/numpy_view.h"
#include "python/features/call_key_object.h"
#include "python/features/features.h"

namespace fastdispatch::python {
namespace {

bool is_hashable(PyObject* value) noexcept {
  return Py_TYPE(value)->tp_hash != PyObject_HashNotImplemented;
}

/// Whether the value is a `base`, of a class that has no idea of equality of its own.
bool compares_as(PyObject* value, PyTypeObject& base) noexcept {
  return PyObject_TypeCheck(value, &base) && Py_TYPE(value)->tp_richcompare == base.tp_richcompare;
}

/// Null if it is missing. A method is called, since holding it would keep the array alive.
Ref read_attribute(PyObject* array, PyObject* attribute) {
  Ref value = find_attribute(array, attribute);
  if (!value || PyCallable_Check(value.get()) == 0) return value;
  return find_attribute(value.get(), interned<"__self__">()).get() == array ? call(value.get())
                                                                            : value;
}

/// Writes one argument's fields. Each value starts with its class, and its end can be told from
/// its fields, so no two lists of values give the same list of fields.
class Describer {
 public:
  Describer(FieldList& fields, OpObject& op, const Parameter& parameter) noexcept
      : fields_(fields), op_(op), parameter_(parameter) {}

  void add_argument(PyObject* value, const Type& type);
  void add_keywords(PyObject* dict);

 private:
  // These stand where a class could, and no class has so low an address.
  enum Marker : std::uint8_t { kEnd, kMissing, kList, kReadDirectly };
  static constexpr int kDeepest = 64;

  void add_value(PyObject* value);
  void add_other(PyObject* value, Traits traits);
  void add_hashable(PyObject* value);
  void add_items(PyObject* sequence);
  void add_members(PyObject* set);
  void add_numpy_scalar(PyObject* scalar);
  bool add_plain_ndarray(PyObject* array);
  void add_array(PyObject* array);
  void add_attribute(const Ref& value);
  Describer nested(FieldList& fields) const;
  [[noreturn]] FASTDISPATCH_COLD void refuse(PyObject* error, const std::string& why) const;

  FieldList& fields_;
  OpObject& op_;
  const Parameter& parameter_;
  int depth_ = 0;
  bool is_in_attribute_ = false;
};

void Describer::refuse(PyObject* error, const std::string& why) const {
  throw_python_error(error, detail::concat(op_.impl->name, ".call_key(): argument '",
                                           printable(parameter_.name.get()), "' ", why));
}

Describer Describer::nested(FieldList& fields) const {
  if (depth_ == kDeepest)
    refuse(PyExc_ValueError, detail::concat("holds itself, or is nested over ", kDeepest, " deep"));
  Describer inner(fields, op_, parameter_);
  inner.depth_ = depth_ + 1;
  inner.is_in_attribute_ = is_in_attribute_;
  return inner;
}

/// Where the schema has a list, a list and a tuple are the same call. Elsewhere they may not be.
void Describer::add_argument(PyObject* value, const Type& type) {
  const Type& inner = type.kind == Type::Kind::Optional ? *type.element : type;
  if (inner.kind != Type::Kind::List || !is_list_or_tuple(value)) return add_value(value);
  fields_.add(kList);
  for (Py_ssize_t i = 0; const Ref item = item_at(value, i); ++i)
    add_argument(item.get(), *inner.element);
  fields_.add(kEnd);
}

/// In order, because the function can see it.
void Describer::add_keywords(PyObject* dict) {
  depth_ = -2;  // the list and its pairs are not the caller's nesting
  add_items(Ref::checked(PyDict_Items(dict)).get());
}

void Describer::add_value(PyObject* value) {
  fields_.add_class(Py_TYPE(value));
  if (value == Py_None || PyBool_Check(value)) return fields_.add(value == Py_True ? 1 : 0);
  if (PyFloat_CheckExact(value)) return fields_.add_float(PyFloat_AS_DOUBLE(value));
  if (PyLong_CheckExact(value)) {
    int overflow = 0;
    const long long number = PyLong_AsLongLongAndOverflow(value, &overflow);
    return overflow == 0 ? fields_.add(static_cast<std::uint64_t>(number)) : add_hashable(value);
  }
  const Traits traits = traits_of(value);
  if ((traits & kClassKeys) == detail::kNumpyScalar) return add_numpy_scalar(value);
  if ((traits & (kClassKeys | kInstanceKeys | kNumpyArray)) == 0) return add_other(value, traits);
  if (is_in_attribute_)
    refuse(PyExc_TypeError, "has an array in its dtype, shape, strides or device");
  fields_.add(own_keys_of(value));
  // A subclass written in Python may override any attribute.
  const bool is_ndarray =
      (traits & kNumpyArray) != 0 && PyType_HasFeature(Py_TYPE(value), Py_TPFLAGS_HEAPTYPE) == 0;
  if (!is_ndarray || !add_plain_ndarray(value)) add_array(value);
}

void Describer::add_other(PyObject* value, Traits traits) {
  if ((traits & kSequence) != 0 || compares_as(value, PyTuple_Type) ||
      compares_as(value, PyList_Type))
    return add_items(value);
  if (compares_as(value, PyFrozenSet_Type)) return add_members(value);
  if (PySlice_Check(value)) {
    const auto& slice = *reinterpret_cast<PySliceObject*>(value);
    return add_items(python::make_tuple(std::array{slice.start, slice.stop, slice.step}).get());
  }
  if (PyFloat_Check(value)) {
    fields_.add_float(PyFloat_AS_DOUBLE(value));
    if (compares_as(value, PyFloat_Type)) return;
  } else if (PyComplex_Check(value)) {
    fields_.add_float(PyComplex_RealAsDouble(value));
    fields_.add_float(PyComplex_ImagAsDouble(value));
    if (compares_as(value, PyComplex_Type)) return;
  } else if (std::strcmp(Py_TYPE(value)->tp_name, "numpy.dtypes.StringDType") == 0) {
    // This dtype owns the memory of its array's strings, so it must not be held.
    add_attribute(find_attribute(value, interned<"coerce">()));
    return add_attribute(find_attribute(value, interned<"na_object">()));
  }
  add_hashable(value);
}

void Describer::add_hashable(PyObject* value) {
  if (!is_hashable(value)) {
    refuse(PyExc_TypeError, detail::concat(is_in_attribute_ ? "has an attribute" : "holds a value",
                                           " of the unhashable type ", type_name_of(value)));
  }
  const Py_hash_t hash = PyObject_Hash(value);
  if (hash == -1) throw_python_error();
  fields_.add(static_cast<std::uint64_t>(hash), value);
}

void Describer::add_items(PyObject* sequence) {
  Describer inner = nested(fields_);
  for (Py_ssize_t i = 0; const Ref item = item_at(sequence, i); ++i) inner.add_value(item.get());
  fields_.add(kEnd);
}

/// Equal sets may iterate in different orders, so each member gets a key, and those are sorted.
FASTDISPATCH_NOINLINE void Describer::add_members(PyObject* set) {
  const Ref members = Ref::checked(PySequence_Tuple(set));
  std::vector<Ref> keys;
  for (PyObject* const member : items_of(members.get())) {
    const auto fields = std::make_unique<FieldList>();
    fields->add_identity(as_object(&op_));
    nested(*fields).add_value(member);
    keys.push_back(fields->into_key());
  }
  std::ranges::sort(keys, {}, [](const Ref& key) { return PyObject_Hash(key.get()); });
  for (const Ref& key : keys) add_hashable(key.get());
  fields_.add(kEnd);
}

/// By its dtype, which has the unit of a time, and its bytes, which tell NaNs and zeros apart.
void Describer::add_numpy_scalar(PyObject* scalar) {
  if (PyFloat_Check(scalar)) return fields_.add_float(PyFloat_AS_DOUBLE(scalar));
  const Ref dtype = Ref::checked(PyObject_GetAttr(scalar, interned<"dtype">()));
  if (find_attribute(dtype.get(), interned<"hasobject">()).get() == Py_True)
    refuse(PyExc_TypeError, "holds a record with Python objects in it");
  add_attribute(dtype);
  const Ref bytes = call_method(scalar, interned<"tobytes">());
  char* data = nullptr;
  Py_ssize_t size = 0;
  check_status(PyBytes_AsStringAndSize(bytes.get(), &data, &size));
  std::string content(data, static_cast<std::size_t>(size));

  // An x87 long double has ten bytes, and then padding that holds anything.
  if constexpr (std::numeric_limits<long double>::digits == 64) {
    const Traits traits = traits_of(scalar);
    const std::size_t parts = (traits & kNumpyComplex) != 0 ? 2 : 1;
    if ((traits & (kNumpyFloat | kNumpyComplex)) != 0 &&
        content.size() == parts * sizeof(long double)) {
      for (std::size_t i = 0; i < content.size(); ++i)
        if (i % sizeof(long double) >= 10) content[i] = 0;
    }
  }
  add_hashable(Ref::checked(PyBytes_FromStringAndSize(content.data(), size)).get());
}

/// False for what DLPack cannot describe, such as strings, records and foreign byte orders.
bool Describer::add_plain_ndarray(PyObject* array) {
  detail::ArrayView view;
  if (view_numpy_array(array, view) != nullptr) return false;
  const DLTensor& tensor = view.dl;
  fields_.add(kReadDirectly);
  fields_.add(std::uint64_t{std::bit_cast<std::uint32_t>(tensor.dtype)} << 32U |
              static_cast<std::uint32_t>(tensor.ndim));
  for (int i = 0; i < tensor.ndim; ++i) {
    fields_.add(static_cast<std::uint64_t>(tensor.shape[i]));
    fields_.add(static_cast<std::uint64_t>(tensor.strides[i]));
  }
  return true;
}

void Describer::add_array(PyObject* array) {
  for (PyObject* const name : {interned<"dtype">(), interned<"shape">()}) {
    const Ref value = read_attribute(array, name);
    if (!value) {
      refuse(
          PyExc_TypeError,
          detail::concat("holds a ", type_name_of(array), " with no ", printable(name),
                         ", so unlike arrays would share a key. Give the class that attribute."));
    }
    add_attribute(value);
  }

  Ref strides = read_attribute(array, interned<"strides">());
  if (!strides && find_in_class(Py_TYPE(array), interned<"stride">()) != nullptr) {
    // That is torch's spelling, and it raises for most layouts but one.
    const Ref layout = find_attribute(array, interned<"layout">());
    const Ref shown = layout ? Ref::checked(PyObject_Str(layout.get())) : Ref();
    const std::string_view text = shown ? utf8_of(shown.get()) : "";
    const bool has_none = text.starts_with("torch.") && text != "torch.strided";
    strides = has_none ? layout : read_attribute(array, interned<"stride">());
  }
  add_attribute(strides);

  // The array API does not ask that devices be hashable.
  Ref device = read_attribute(array, interned<"device">());
  if (device && !is_hashable(device.get())) {
    if (Ref pair = read_attribute(array, interned<"__dlpack_device__">())) device = std::move(pair);
  }
  add_attribute(device);
}

void Describer::add_attribute(const Ref& value) {
  if (!value) return fields_.add(kMissing);
  Describer inner = nested(fields_);
  inner.is_in_attribute_ = true;
  inner.add_value(value.get());
}

}  // namespace

PyObject* call_key(PyObject* op, PyObject* const* values, Py_ssize_t positional,
                   PyObject* keywords) noexcept {
  return entry_point([&] {
    const Parameters& parameters = *as_op(op).parameters;
    BoundArguments bound(as_op(op));
    bound.bind({values, static_cast<std::size_t>(positional), keywords});
    FieldList fields;
    fields.add_identity(op);
    for (std::size_t i = 0; i < parameters.count; ++i) {
      Describer describer(fields, as_op(op), parameters.list[i]);
      if (i == parameters.var_kwargs) {
        describer.add_keywords(bound[i]);
      } else {
        describer.add_argument(bound[i], *parameters.list[i].type);
      }
    }
    return fields.into_key();
  });
}

}  // namespace fastdispatch::python
