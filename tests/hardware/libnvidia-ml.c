// NVML for one GPU of sm_80, which refuses to tell its memory, as under MIG, unless FAKE_RESERVED_MIB is set.
#include <stdio.h>
#include <stdlib.h>

int nvmlInit_v2(void) { return getenv("FAKE_NVML_INIT") ? atoi(getenv("FAKE_NVML_INIT")) : 0; }
int nvmlInitWithFlags(unsigned flags) { return nvmlInit_v2(); }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned* count) { *count = 1; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void** device) { *device = (void*)1; return 0; }
int nvmlDeviceGetName(void* device, char* name, unsigned size) { snprintf(name, size, getenv("FAKE_BAD_NAME") ? "\xf8\x95" : "Fake <b>GPU</b>"); return 0; }
int nvmlDeviceGetCudaComputeCapability(void* device, int* major, int* minor) { *major = 8; *minor = 0; return 0; }
int nvmlDeviceGetUUID(void* device, char* uuid, unsigned size) { snprintf(uuid, size, "GPU-12345678-0000-0000-0000-000000000000"); return 0; }
int nvmlDeviceGetMigMode(void* device, unsigned* now, unsigned* next) { *now = *next = getenv("FAKE_MIG") != NULL; return 0; }

// Both versions of the query give the whole card as the total. Only the second names the reserve.
static const unsigned long long TOTAL = 24564ULL << 20;
static unsigned long long reserved(void) { return (unsigned long long)atoi(getenv("FAKE_RESERVED_MIB")) << 20; }

int nvmlDeviceGetMemoryInfo(void* device, unsigned long long* memory) {
  if (!getenv("FAKE_RESERVED_MIB")) return 4;
  memory[0] = TOTAL, memory[1] = TOTAL - reserved(), memory[2] = reserved();
  return 0;
}

int nvmlDeviceGetMemoryInfo_v2(void* device, unsigned long long* memory) {
  if (!getenv("FAKE_RESERVED_MIB")) return 4;
  memory[1] = TOTAL, memory[2] = reserved(), memory[3] = TOTAL - reserved(), memory[4] = 0;
  return 0;
}

int nvmlSystemGetDriverVersion(char* version, unsigned size) { snprintf(version, size, "580.65.06"); return 0; }
int nvmlSystemGetCudaDriverVersion(int* version) { *version = 13000; return 0; }
int nvmlDeviceGetPciInfo_v3(void* device, void* pci) { return 0; }  // at 0000:00:00

struct process { unsigned pid; unsigned long long bytes; unsigned instances[2]; };
int nvmlDeviceGetComputeRunningProcesses_v3(void* device, unsigned* count, struct process* list) {
  *count = getenv("FAKE_FREE_MIB") != NULL;
  if (*count && !list) return 7;  // the list is too short
  if (*count) *list = (struct process){4242, 12000ULL << 20};
  return 0;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char* bus, void** device) {
  unsigned part;
  *device = (void*)1;
  return sscanf(bus, "%x:%x:%x.%x", &part, &part, &part, &part) == 4 ? 0 : 2;
}

static int setting(const char* name, unsigned long long* value) {
  *value = getenv(name) ? atoi(getenv(name)) : 0;
  return 0;
}

int nvmlDeviceGetCurrentClocksThrottleReasons(void* device, unsigned long long* bits) { return setting("FAKE_THROTTLE", bits); }
int nvmlDeviceGetTotalEccErrors(void* device, int uncorrected, int aggregate, unsigned long long* count) {
  return uncorrected && !aggregate ? setting("FAKE_ECC", count) : 3;
}
