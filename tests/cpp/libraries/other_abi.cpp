// Built for another ABI tag. It needs no symbol with that tag, so the loader lets it in.
#include <fastdispatch/library.h>

#include <cstdlib>

FASTDISPATCH_LIBRARY(other_abi, lib) {
  static_cast<void>(lib);
  std::abort();
}
