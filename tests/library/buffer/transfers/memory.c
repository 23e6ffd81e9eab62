// Gives the stand-in driver memory and copies. A stream's work is done as it is queued.
#include <stdlib.h>
#include <string.h>

#define OUT_OF_MEMORY 2
#define ALLOCATES(name) int name(void **out, size_t size) { return posix_memalign(out, 2 << 20, size) ? OUT_OF_MEMORY : 0; }
#define COPIES(name) int name(void *to, const void *from, size_t size) { memcpy(to, from, size); return 0; }

ALLOCATES(cuMemAddressReserve)
ALLOCATES(cuMemHostAlloc)
COPIES(cuMemcpyAsync)
COPIES(cuMemcpyDtoDAsync_v2)
COPIES(cuMemcpyDtoHAsync_v2)
COPIES(cuMemcpyHtoDAsync_v2)

// Asked which device an address is on.
int cuPointerGetAttribute(int *out) { *out = 0; return 0; }
int cuLaunchHostFunc(void *stream, void (*function)(void *), void *argument) { function(argument); return 0; }
