// Stands for a library built against another release's headers.
#define FASTDISPATCH_ABI_VERSION 999
#include <fastdispatch/fastdispatch.h>

FASTDISPATCH_LIBRARY(other_abi, lib) { lib.define("f(Tensor x) -> Tensor"); }
