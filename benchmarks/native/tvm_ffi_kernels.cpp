// tvm-ffi's side of add_first in fastdispatch_kernels.cpp.
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/dtype.h>
#include <tvm/ffi/function.h>

#include <cstdint>

namespace {

// With the checks that fastdispatch's data<T>() makes.
const std::int64_t* data(const tvm::ffi::TensorView& x) {
  TVM_FFI_ICHECK(x.dtype() == (DLDataType{kDLInt, 64, 1}) && x.device().device_type == kDLCPU);
  return static_cast<const std::int64_t*>(x.data_ptr());
}

std::int64_t add_first(tvm::ffi::TensorView a, tvm::ffi::TensorView b) {
  return *data(a) + *data(b);
}

}  // namespace

TVM_FFI_DLL_EXPORT_TYPED_FUNC(add_first, add_first)  // NOLINT(clang-diagnostic-unused-parameter)
