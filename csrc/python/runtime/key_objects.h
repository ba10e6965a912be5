// The storage of Key, KeySet, Tag and TagSet: one word, where C++ can read it. The package derives
// those classes from it.
#pragma once

#include "fastdispatch/key.h"
#include "fastdispatch/tag.h"
#include "python/runtime/package.h"
#include "python/runtime/ref.h"

namespace fastdispatch::python {

using detail::Word;

struct WordObject {
  PyObject ob_base;
  Word word;
};

inline Word word_in(PyObject* object) noexcept {
  return reinterpret_cast<WordObject*>(object)->word;
}

Ref make_word(PyObject* cls, Word word);

/// The one Python object of a key.
Ref key_to_python(Key key);

Key key_from_name(PyObject* name);

/// Takes a key or its name.
inline Key key_from_python(PyObject* object) {
  if (!Py_IS_TYPE(object, as_type(package.key_class))) return key_from_name(object);
  return detail::Access::make<Key>(word_in(object));
}

inline Ref key_set_to_python(KeySet keys) {
  return make_word(package.key_set_class, detail::word_of(keys));
}

/// Joins keys, names and key sets.
KeySet key_set_from_python(std::span<PyObject* const> keys);

void add_word_types(PyObject* module);

}  // namespace fastdispatch::python
