// Defines an op of its own, and one that kernels.cpp has.
#include <fastdispatch/fastdispatch.h>

FASTDISPATCH_LIBRARY(clash, lib) {
  lib.define("innocent(Tensor x) -> Tensor");
  lib.define("native::scale(Tensor x) -> Tensor");
}
