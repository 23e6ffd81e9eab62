// A stand-in for NVIDIA's driver, runtime, cuDNN and NVML: one device or STAND_IN_GPUS, on which no kernel can run.
// These are the functions that fill in results. mod.rs adds the rest, which only return a status.
#include <stdio.h>
#include <stdlib.h>

static char contexts[8];
static __thread void *current;

#define GIVES(name, type, value) int name(type *out) { *out = value; return 0; }

static int count(void) { return getenv("STAND_IN_GPUS") ? atoi(getenv("STAND_IN_GPUS")) : 1; }
GIVES(cuDeviceGetCount, int, count())
GIVES(cudaGetDeviceCount, int, count())
GIVES(cuDriverGetVersion, int, 12090)
GIVES(cudaDriverGetVersion, int, 12090)
GIVES(cudaRuntimeGetVersion, int, 12090)
GIVES(cuDeviceTotalMem_v2, size_t, 1 << 30)
GIVES(cuCtxGetCurrent, void *, current)
GIVES(cuCtxGetDevice, int, current ? (char *)current - contexts : 0)
GIVES(cuMemGetAllocationGranularity, size_t, 2 << 20)

// The plugin keeps streams and events in maps, so each needs a handle of its own.
static void *handle(void) { static size_t next; return (void *)__sync_add_and_fetch(&next, 16); }
GIVES(cuStreamCreate, void *, handle())
GIVES(cuStreamCreateWithPriority, void *, handle())
GIVES(cuEventCreate, void *, handle())

int cuDeviceGet(int *out, int ordinal) { *out = ordinal; return 0; }
int cuDevicePrimaryCtxRetain(void **out, int device) { *out = &contexts[device]; return 0; }
int cuCtxSetCurrent(void *next) { current = next; return 0; }
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) { *flags = *active = 0; return 0; }
int cuMemGetInfo_v2(size_t *unused, size_t *total) { *unused = *total = 1 << 30; return 0; }
int cuMemAlloc_v2(void **out, size_t size) { *out = malloc(size); return 0; }
int cuMemHostAlloc(void **out, size_t size) { *out = malloc(size); return 0; }
int cuMemFree_v2(void *memory) { free(memory); return 0; }
int cuMemFreeHost(void *memory) { free(memory); return 0; }

int cudnnGetProperty(int part, int *out) { *out = part ? 99 : 9; return 0; }
int cuDeviceGetName(char *out, int size) { snprintf(out, size, "Stand-in GPU"); return 0; }
int cuDeviceGetPCIBusId(char *out, int size, int device) { snprintf(out, size, "0000:0%d:00.0", device); return 0; }
int cuGetErrorName(int code, const char **out) { *out = "stand-in"; return 0; }
int cuGetErrorString(int code, const char **out) { *out = "stand-in"; return 0; }
const char *cudaGetErrorName(int code) { return "stand-in"; }
const char *cudaGetErrorString(int code) { return "stand-in"; }
const char *nvmlErrorString(int code) { return "stand-in"; }

int cuDeviceGetAttribute(int *out, int attribute) {
    switch (attribute) {
    case 10: *out = 32; break;  // the warp size
    case 75: *out = 8; break;   // compute capability 8.0
    case 102: *out = 1; break;  // virtual memory management
    case 76: case 103: case 110: case 128: case 132: *out = 0; break;
    default: *out = 1024;
    }
    return 0;
}
