// The exceptions that fastdispatch throws. Each reaches Python as the class of the same name.
#pragma once

#include <stdexcept>

#include "fastdispatch/config.h"

namespace fastdispatch::inline FASTDISPATCH_ABI {

struct FASTDISPATCH_VISIBLE Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// No step of the chain took the call, or the op was removed.
struct FASTDISPATCH_VISIBLE DispatchError : Error {
  using Error::Error;
};

/// The text is not a schema.
struct FASTDISPATCH_VISIBLE SchemaError : Error {
  using Error::Error;
};

/// A key, op, kernel or library could not be added. Nothing was changed.
struct FASTDISPATCH_VISIBLE RegistrationError : Error {
  using Error::Error;
};

/// No key or op has that name.
struct FASTDISPATCH_VISIBLE LookupError : Error {
  using Error::Error;
};

/// An argument, result or signature does not fit the schema.
struct FASTDISPATCH_VISIBLE TypeError : Error {
  using Error::Error;
};

/// An argument has the right type and a value that cannot be used.
struct FASTDISPATCH_VISIBLE ValueError : Error {
  using Error::Error;
};

/// An array's memory cannot be read or written in the way that was asked.
struct FASTDISPATCH_VISIBLE BufferError : Error {
  using Error::Error;
};

/// Calls are nested deeper than the limit, or than the thread's stack allows.
struct FASTDISPATCH_VISIBLE RecursionError : Error {
  using Error::Error;
};

}  // namespace fastdispatch::inline FASTDISPATCH_ABI
