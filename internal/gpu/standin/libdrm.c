// The few calls of libdrm_amdgpu that the runtime makes as it starts. None is on a stack during a wait.
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define UNUSED __attribute__((unused))

// A device is its file descriptor.
int amdgpu_device_initialize(int fd, uint32_t *major, uint32_t *minor, int **device) {
  *major = 3;
  *minor = 59;
  *device = malloc(sizeof **device);
  **device = fcntl(fd, F_DUPFD_CLOEXEC, 3);
  return 0;
}

int amdgpu_device_deinitialize(UNUSED int *device) { return 0; }

int amdgpu_device_get_fd(int *device) { return *device; }

const char *amdgpu_get_marketing_name(UNUSED int *device) { return "Stand-in MI210"; }

int amdgpu_query_gpu_info(UNUSED int *device, uint32_t *info) {
  enum { FAMILY = 3, COUNTER_KHZ = 18, FAMILY_AI = 141 };
  memset(info, 0, (COUNTER_KHZ + 1) * sizeof *info);
  info[FAMILY] = FAMILY_AI;
  info[COUNTER_KHZ] = 100000;
  return 0;
}
