// A stand-in libcuda.so.1 that reports driver 12.8 and one GPU of compute capability 8.6. It has
// only what cachectl asks of a driver, and like the real one it wants cuInit first.

namespace {

constexpr int invalid_value = 1;
constexpr int not_initialized = 3;
bool initialized = false;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

int cuInit(unsigned flags) {
  initialized = flags == 0;
  return initialized ? 0 : invalid_value;
}

int cuDriverGetVersion(int* version) {
  *version = 12080;
  return 0;
}

int cuDeviceGet(int* device, int ordinal) {
  if (!initialized) return not_initialized;
  *device = 7;
  return ordinal == 0 ? 0 : invalid_value;
}

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  if (device != 7 || (attribute != 75 && attribute != 76)) return invalid_value;
  *value = attribute == 75 ? 8 : 6;
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)
