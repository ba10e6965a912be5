#include "python/runtime/key_objects.h"

#include <array>
#include <bit>

#include "core/base/text.h"
#include "fastdispatch/errors.h"
#include "python/runtime/definitions.h"

namespace fastdispatch::python {
namespace {

// By a backend's index, and after those by a layer's bit.
constinit std::array<std::atomic<PyObject*>, detail::kBackendMask + 64> key_objects{};

int tag_set_contains(PyObject* tags, PyObject* tag) noexcept {
  if (Py_IS_TYPE(tag, as_type(package.tag_class))) return (word_in(tags) & word_in(tag)) != 0;
  const Ref found = Ref::steal(entry_point([&] {
    if (!PyUnicode_Check(tag))
      throw TypeError(detail::concat("expected a Tag or its name, not ", type_name_of(tag)));
    // Asking must not make a tag, so this compares names.
    for (Word rest = word_in(tags); rest != 0; rest &= rest - 1) {
      if (detail::Access::make<Tag>(rest & ~(rest - 1)).name() == printable(tag))
        return Ref::share(Py_True);
    }
    return Ref::share(Py_False);
  }));
  return found ? found.get() == Py_True : -1;
}

}  // namespace

Ref make_word(PyObject* cls, Word word) {
  Ref object = Ref::checked(as_type(cls)->tp_alloc(as_type(cls), 0));
  reinterpret_cast<WordObject*>(object.get())->word = word;
  return object;
}

Ref key_to_python(Key key) {
  const Word word = detail::word_of(key);
  auto& kept = key_objects[key.is_layer() ? detail::kBackendMask + std::countr_zero(word) : word];
  PyObject* object = kept.load();
  if (object == nullptr) {
    Ref made = make_word(package.key_class, word);
    if (kept.compare_exchange_strong(object, made.get())) object = made.release();
  }
  return Ref::share(object);
}

Key key_from_name(PyObject* name) {
  if (!PyUnicode_Check(name)) {
    const char* hint = "";
    if (PyFunction_Check(name)) hint = ". As a decorator this needs a key in brackets after it";
    if (PyType_Check(name)) hint = ". Give a class a key with fd.backend(name, types=[cls])";
    throw TypeError(detail::concat("expected a key or its name, not ", type_name_of(name), hint));
  }
  return key(utf8_of(name));
}

KeySet key_set_from_python(std::span<PyObject* const> keys) {
  KeySet all;
  for (PyObject* each : keys) {
    all =
        all | (Py_IS_TYPE(each, as_type(package.key_set_class)) ? detail::key_set_of(word_in(each))
                                                                : KeySet(key_from_python(each)));
  }
  return all;
}

void add_word_types(PyObject* module) {
  constexpr unsigned kFlags = kFinalType | Py_TPFLAGS_BASETYPE;
  static PyMemberDef members[] = {
      {"_word", T_ULONGLONG, offsetof(WordObject, word), READONLY, nullptr}, {}};
  PyTypeObject* const word =
      add_type<WordObject>(module, "fastdispatch._core.Word", kFlags, {{Py_tp_members, members}});
  add_type<WordObject>(module, "fastdispatch._core.TagBits", kFlags,
                       {{Py_tp_base, word}, slot(Py_sq_contains, tag_set_contains)});
}

}  // namespace fastdispatch::python
