// A kernel library whose last op is one that plugin.cpp defines too.
#include <fastdispatch/library.h>

FASTDISPATCH_LIBRARY(rival, lib) { lib.define("own(Tensor x) -> int"); }

FASTDISPATCH_LIBRARY(plugin, lib) { lib.define("one(Tensor x) -> int"); }
