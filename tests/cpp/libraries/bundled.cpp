// Linked against a second copy of libfastdispatch, as a wheel that bundles one is.
#include <fastdispatch/fastdispatch.h>

namespace fd = fastdispatch;

namespace {

// Throwing here would end the process.
const fd::Key kMadeWhileLoading = fd::layer("bundled.layer");

}  // namespace

FASTDISPATCH_LIBRARY(bundled, lib) { lib.define("own() -> int"); }
