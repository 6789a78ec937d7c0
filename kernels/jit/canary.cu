// The smallest source that fails wherever a real attention module's build would. The headers
// matter: a bare kernel compiles even when the compiler does not match its toolkit.
#include <cuda_bf16.h>
#include <cuda_fp8.h>
#include <cuda_runtime.h>
#include <cuda/std/type_traits>

static_assert(cuda::std::is_same<float, float>::value, "");

// Whether this very build would find the headers that sampling includes.
extern "C" __attribute__((visibility("default"))) int finds_curand() {
#if __has_include(<curand.h>) && __has_include(<curand_kernel.h>)
  return 1;
#else
  return 0;
#endif
}

__global__ void twice(float* value) {
  *value = __bfloat162float(__float2bfloat16(*value)) + float(__nv_fp8_e4m3(*value));
}

// Doubles *value on the GPU. Returns CUDA's message for the first error, or null.
extern "C" __attribute__((visibility("default"))) const char* canary(int device, float* value) {
  float* on_device = nullptr;
  cudaError_t error = cudaSetDevice(device);
  if (!error) error = cudaMalloc(&on_device, sizeof(float));
  if (!error) error = cudaMemcpy(on_device, value, sizeof(float), cudaMemcpyHostToDevice);
  if (!error) {
    twice<<<1, 1>>>(on_device);
    error = cudaGetLastError();
  }
  if (!error) error = cudaMemcpy(value, on_device, sizeof(float), cudaMemcpyDeviceToHost);
  if (on_device) cudaFree(on_device);
  return error ? cudaGetErrorString(error) : nullptr;
}
