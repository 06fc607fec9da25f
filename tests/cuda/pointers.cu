// Compiles as it is, and must not with any of the mistakes defined.
#include "device/launch.h"
#include "device/pointer.h"
#include "training/address.h"

using duskdet::DevicePointer;
using duskdet::cuda::Launch;

__global__ void double_it(DevicePointer<float> value) { value[0] *= 2; }
__global__ void double_raw(float* value) { *value *= 2; }
void double_on_host(float* value) { *value *= 2; }

void use(DevicePointer<float> on_device, float* on_host) {
  Launch(double_it, {1, 1}, on_device);
  double_on_host(on_host);
#if defined(MISTAKE_HOST_POINTER_TO_KERNEL)
  Launch(double_it, {1, 1}, on_host);
#elif defined(MISTAKE_KERNEL_TAKES_HOST_POINTER)
  Launch(double_raw, {1, 1}, on_host);
#elif defined(MISTAKE_DEVICE_POINTER_TO_HOST)
  double_on_host(on_device);
#elif defined(MISTAKE_HOST_READS_DEVICE_MEMORY)
  *on_host = on_device[0];
#endif
}

void train(duskdet::training::Address address, float* on_host) {
  use(address.on_gpu<float>(), address.on_host<float>());
#if defined(MISTAKE_ADDRESS_AS_POINTER)
  double_on_host(address);
#elif defined(MISTAKE_POINTER_AS_ADDRESS)
  train(on_host, on_host);
#elif defined(MISTAKE_HOST_ADDRESS_TO_KERNEL)
  Launch(double_it, {1, 1}, address.on_host<float>());
#elif defined(MISTAKE_GPU_ADDRESS_TO_HOST)
  double_on_host(address.on_gpu<float>());
#endif
}
