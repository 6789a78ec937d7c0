// A CUDA driver with no hardware behind it. It lists GPUs and makes contexts, and runs nothing.
// FAKE_INIT and FAKE_CONTEXT are the error codes of those two steps. -DINIT sets the first for good.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static long setting(const char* name, long otherwise) {
  const char* value = getenv(name);
  return value ? atol(value) : otherwise;
}

#ifndef INIT
#define INIT setting("FAKE_INIT", visible() ? 0 : 100)
#endif

// As CUDA does, read CUDA_VISIBLE_DEVICES up to the first entry that names no GPU.
static int numbers[16];
static int visible(void) {
  const char* listed = getenv("CUDA_VISIBLE_DEVICES");
  int present = setting("FAKE_GPUS", 1), count = 0;
  if (!listed) {
    for (; count < present; count++) numbers[count] = count;
    return count;
  }
  for (char* entry = strtok(strdup(listed), ","); entry; entry = strtok(NULL, ",")) {
    int is_uuid = !strncmp(entry, "GPU-", 4) || !strncmp(entry, "MIG-", 4);
    if (!is_uuid && (*entry < '0' || *entry > '9' || atoi(entry) >= present)) break;
    numbers[count++] = atoi(entry);
  }
  return count;
}

int cuInit(unsigned flags) { return INIT; }
int cuDriverGetVersion(int* version) { *version = setting("FAKE_CUDA", 13000); return 0; }
int cuDeviceGetCount(int* count) { *count = visible(); return 0; }
int cuDeviceGet(int* device, int index) { *device = index; return 0; }
int cuDeviceGetName(char* name, int size, int device) { snprintf(name, size, "Fake <b>GPU</b>"); return 0; }
int cuDeviceTotalMem_v2(size_t* bytes, int device) { *bytes = 24UL << 30; return 0; }
int cuDevicePrimaryCtxRetain(void** context, int device) { return setting("FAKE_CONTEXT", 0); }
int cuCtxSetCurrent(void* context) { return 0; }

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  visible();
  long capability = numbers[device] ? setting("FAKE_OTHERS", 80) : 80;
  *value = attribute == 75 ? capability / 10 : attribute == 76 ? capability % 10 : 0;
  if (attribute == 18) *value = setting("FAKE_UNIFIED", 0);
  if (attribute == 16) *value = setting("FAKE_SMS", 108);
  if (attribute == 20) *value = setting("FAKE_COMPUTE_MODE", 0);
  return 0;
}

int cuMemGetInfo_v2(size_t* free, size_t* total) {
  *free = setting("FAKE_FREE_MIB", 24000) << 20;
  *total = 24UL << 30;
  return 0;
}

// The runtime finds every function through these.
static int not_supported(void) { return 801; }
int cuGetProcAddress_v2(const char* name, void** function, int version, long flags, int* status);

int cuGetProcAddress(const char* name, void** function, int version, long flags) {
  if (!strcmp(name, "cuInit")) *function = cuInit;
  else if (!strcmp(name, "cuDriverGetVersion")) *function = cuDriverGetVersion;
  else if (strcmp(name, "cuGetProcAddress")) *function = not_supported;
  else *function = version >= 12000 ? (void*)cuGetProcAddress_v2 : (void*)cuGetProcAddress;
  return 0;
}

int cuGetProcAddress_v2(const char* name, void** function, int version, long flags, int* status) {
  if (status) *status = 0;
  return cuGetProcAddress(name, function, version, flags);
}
