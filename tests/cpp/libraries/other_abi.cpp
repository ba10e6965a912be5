// Built for another ABI version. It needs no symbol of that version, so the loader lets it in.
#include <fastdispatch/library.h>

#include <cstdlib>

FASTDISPATCH_LIBRARY(other_abi, lib) {
  static_cast<void>(lib);
  std::abort();
}
