#include "python/numpy_view.h"

#include <array>
#include <bit>
#include <cstddef>

#include "fastdispatch/dtype.h"

namespace fastdispatch::python {
namespace {

// The starts of PyArray_Descr and PyArrayObject_fields, which NumPy 1 and 2 share.
struct Descriptor {
  PyObject ob_base;
  PyTypeObject* scalar_type;
  char kind;
  char type;
  char byte_order;
  char flags;
  int type_number;
};

struct Array {
  PyObject ob_base;
  char* data;
  int ndim;
  const Py_ssize_t* shape;
  const Py_ssize_t* strides;
  PyObject* base;
  const Descriptor* descriptor;
  unsigned flags;
};

constexpr unsigned kWriteable = 0x400;
// NumPy sets it on broadcast_arrays' results, whose elements overlap.
constexpr unsigned kWarnOnWrite = 1U << 31U;
constexpr char kForeignOrder = std::endian::native == std::endian::little ? '>' : '<';

// By NPY_TYPES. Those that DLPack lacks have no bits.
constexpr std::array<DLDataType, 24> kDtypes = [] {
  std::array<DLDataType, 24> dtypes{dtype_of<bool>(),
                                    dtype_of<signed char>(),
                                    dtype_of<unsigned char>(),
                                    dtype_of<short>(),
                                    dtype_of<unsigned short>(),
                                    dtype_of<int>(),
                                    dtype_of<unsigned>(),
                                    dtype_of<long>(),
                                    dtype_of<unsigned long>(),
                                    dtype_of<long long>(),
                                    dtype_of<unsigned long long>(),
                                    dtype_of<float>(),
                                    dtype_of<double>(),
                                    DLDataType{},
                                    dtype_of<std::complex<float>>(),
                                    dtype_of<std::complex<double>>()};
  dtypes[23] = {kDLFloat, 16, 1};
  return dtypes;
}();

}  // namespace

const char* view_numpy_array(PyObject* object, detail::ArrayView& view) {
  const Array& array = *reinterpret_cast<const Array*>(object);
  const auto number = static_cast<std::size_t>(array.descriptor->type_number);
  if (number >= kDtypes.size() || kDtypes[number].bits == 0) return "DLPack lacks its dtype";
  if (array.descriptor->byte_order == kForeignOrder) return "it has a foreign byte order";
  const DLDataType dtype = kDtypes[number];
  const int shift = std::countr_zero(dtype.bits / 8U);
  view.set_ndim(array.ndim);
  for (int i = 0; i < array.ndim; ++i) {
    const Py_ssize_t stride = array.strides[i];
    view.dl.shape[i] = array.shape[i];
    view.dl.strides[i] = stride >> shift;
    if ((stride >> shift) << shift != stride && array.shape[i] > 1) [[unlikely]]
      return "its strides are not aligned to its elements";
  }
  view.dl.data = array.data;
  view.dl.device = {kDLCPU, 0};
  view.dl.dtype = dtype;
  view.dl.byte_offset = 0;
  view.read_only = (array.flags & (kWriteable | kWarnOnWrite)) != kWriteable;
  return nullptr;
}

}  // namespace fastdispatch::python
