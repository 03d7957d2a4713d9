// The devices and the sysfs files of the stand-in GPUs, in a mount namespace of their own.
#include "standin.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

static void make_parents(const char *path) {
  char dir[512];
  snprintf(dir, sizeof dir, "%s", path);
  for (char *slash = dir + 1; (slash = strchr(slash, '/')); *slash++ = '/') {
    *slash = 0;
    mkdir(dir, 0755);
  }
}

// A reader never finds the file empty.
static void put(const char *path, const char *text) {
  make_parents(path);
  int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
  check(fd >= 0 && write(fd, text, strlen(text)) >= 0 && ftruncate(fd, strlen(text)) == 0, path);
  close(fd);
}

static void put_link(const char *path, const char *target) {
  make_parents(path);
  check(symlink(target, path) == 0, path);
}

// A device is a plain file, large enough to be mapped at any offset that the driver hands out.
static void put_device(const char *path) {
  put(path, "");
  check(truncate(path, 1ull << 42) == 0, path);
}

static const char *card(int gpu, const char *file) { return format("/sys/devices/virtual/pci/0000:%02x:00.0/%s", 0x10 * (gpu + 1), file); }

// Node 0 is the processor, and the GPUs follow.
static const char *node(int n, const char *file) { return format("/sys/devices/virtual/kfd/kfd/topology/nodes/%d/%s", n, file); }

static void put_io_link(int from, int index, int to) {
  put(node(from, format("io_links/%d/properties", index)),
      format("type 2\nnode_from %d\nnode_to %d\nweight 20\nmax_bandwidth 32000\nflags 1\n", from, to));
}

static void set_proc(const char *path, const char *text) {
  int fd = open(path, O_WRONLY | O_CLOEXEC);
  check(fd >= 0 && write(fd, text, strlen(text)) >= 0, path);
  close(fd);
}

// An ordinary user gets the right to mount from a user namespace, and stays itself there.
static void enter_namespace(void) {
  uid_t uid = geteuid();
  gid_t gid = getegid();
  if (unshare(CLONE_NEWNS) != 0) {
    check(unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0, "it needs CAP_SYS_ADMIN or user namespaces");
    set_proc("/proc/self/setgroups", "deny");
    set_proc("/proc/self/uid_map", format("%u %u 1", uid, uid));
    set_proc("/proc/self/gid_map", format("%u %u 1", gid, gid));
  }
  check(mount(0, "/", 0, MS_REC | MS_PRIVATE, 0) == 0, "making the mounts private");
}

static void cover_folders(void) {
  static const char *covered[] = {"/dev", "/sys/class", "/sys/devices/virtual", "/sys/module"};
  static const char *kept[] = {"null", "zero", "urandom", "random"};
  int old_dev = open("/dev", O_PATH | O_CLOEXEC);
  for (size_t i = 0; i < COUNT(covered); i++) check(mount("none", covered[i], "tmpfs", 0, 0) == 0, covered[i]);
  for (size_t i = 0; i < COUNT(kept); i++) {
    put(format("/dev/%s", kept[i]), "");
    check(mount(format("/proc/self/fd/%d/%s", old_dev, kept[i]), format("/dev/%s", kept[i]), 0, MS_BIND, 0) == 0, kept[i]);
  }
  close(old_dev);
  mkdir("/dev/shm", 01777);
  put_link("/dev/fd", "/proc/self/fd");
}

static void put_gpu(int gpu) {
  int n = gpu + 1, minor = 128 + gpu;
  unsigned first_simd = 0x80001000u + 0x100 * gpu;
  put_device(format("/dev/dri/renderD%d", minor));
  put(node(n, "gpu_id"), format("%d\n", FIRST_GPU_ID + gpu));
  put(node(n, "properties"),
      format("cpu_cores_count 0\nsimd_count 416\nmem_banks_count 1\ncaches_count 1\nio_links_count 1\nsimd_id_base %u\n"
             "max_waves_per_simd 8\nlds_size_in_kb 64\nnum_gws 64\nwave_front_size 64\narray_count 8\nsimd_arrays_per_engine 1\n"
             "cu_per_simd_array 14\nsimd_per_cu 4\nmax_slots_scratch_cu 32\ngfx_target_version 90010\nvendor_id 4098\n"
             "device_id 29711\nlocation_id %d\ndomain 0\ndrm_render_minor %d\nnum_sdma_engines 2\nnum_sdma_queues_per_engine 8\n"
             "num_cp_queues 24\nmax_engine_clk_fcompute 1700\nfw_version 83\ncapability %u\nsdma_fw_version 8\nunique_id %d\nnum_xcc 1\n",
             first_simd, 0x1000 * n, minor, 2u << 12 | 1u << 29, 77 + gpu));
  put(node(n, "mem_banks/0/properties"), "heap_type 1\nsize_in_bytes 68719476736\nflags 0\nwidth 4096\nmem_clk_max 1600\n");
  put(node(n, "caches/0/properties"), format("processor_id_low %u\nlevel 1\nsize 16\ncache_line_size 64\ntype 9\n", first_simd));
  put_io_link(0, gpu, n);
  put_io_link(n, 0, 0);

  static const char *files[][2] = {
      {"vendor", "0x1002\n"},
      {"device", "0x740f\n"},
      {"uevent", "DRIVER=amdgpu\n"},
      {"product_name", "Stand-in MI210\n"},
      {"gpu_busy_percent", "0\n"},
      {"mem_info_vram_total", "68719476736\n"},
      {"mem_info_vram_used", "11000000\n"},
      {"fw_version/mec_fw_version", "0x00000053\n"},
  };
  for (size_t i = 0; i < COUNT(files); i++) put(card(gpu, files[i][0]), files[i][1]);
  make_parents(card(gpu, format("drm/renderD%d/", minor)));
  put_link(format("/sys/class/drm/card%d/device", gpu), card(gpu, ""));
}

void lay_out_files(void) {
  long processors = sysconf(_SC_NPROCESSORS_ONLN);
  enter_namespace();
  cover_folders();
  put_device("/dev/kfd");
  put("/sys/module/amdgpu/version", "6.10.5\n");
  put("/sys/devices/virtual/kfd/kfd/topology/generation_id", "1\n");
  put("/sys/devices/virtual/kfd/kfd/topology/system_properties", "platform_oem 0\nplatform_id 0\nplatform_rev 0\n");
  put_link("/sys/class/kfd/kfd", "/sys/devices/virtual/kfd/kfd");
  put(node(0, "gpu_id"), "0\n");
  put(node(0, "properties"),
      format("cpu_cores_count %ld\nsimd_count 0\nmem_banks_count 1\nio_links_count %d\nmax_engine_clk_ccompute 3000\n", processors, options.gpus));
  put(node(0, "mem_banks/0/properties"), "heap_type 0\nsize_in_bytes 17179869184\nflags 0\nwidth 64\nmem_clk_max 3200\n");
  for (int gpu = 0; gpu < options.gpus; gpu++) put_gpu(gpu);
}

void show_load(int gpu, bool busy) {
  static bool shown[MAX_GPUS];
  if (busy != shown[gpu]) put(card(gpu, "gpu_busy_percent"), busy ? "100\n" : "0\n");
  shown[gpu] = busy;
}
