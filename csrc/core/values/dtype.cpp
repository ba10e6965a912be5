#include "fastdispatch/dtype.h"

#include <array>

#include "core/base/text.h"

namespace fastdispatch::inline FASTDISPATCH_ABI {

std::string dtype_name(DLDataType dtype) {
  // By DLDataTypeCode. The first six are followed by their bits.
  static constexpr std::array kNames{"int",
                                     "uint",
                                     "float",
                                     "handle",
                                     "bfloat",
                                     "complex",
                                     "bool",
                                     "float8_e3m4",
                                     "float8_e4m3",
                                     "float8_e4m3b11fnuz",
                                     "float8_e4m3fn",
                                     "float8_e4m3fnuz",
                                     "float8_e5m2",
                                     "float8_e5m2fnuz",
                                     "float8_e8m0fnu",
                                     "float6_e2m3fn",
                                     "float6_e3m2fn",
                                     "float4_e2m1fn"};
  std::string name = dtype.code < kNames.size()
                         ? kNames[dtype.code]
                         : detail::concat("DLPack type ", dtype.code, " of width ");
  if (dtype.code < kDLBool || dtype.code >= kNames.size()) name += std::to_string(dtype.bits);
  return dtype.lanes == 1 ? name : detail::concat(name, "x", dtype.lanes);
}

}  // namespace fastdispatch::inline FASTDISPATCH_ABI
