// KFD's ioctls. A seccomp listener answers them, so a waiting thread sleeps in a real ioctl, with no frame of ours.
#include "standin.h"

#include <errno.h>
#include <linux/filter.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

enum { MAX_WAITERS = 256 };

// A waiter is a WAIT_EVENTS request that has not been answered.
struct waiter {
  struct process *process;
  uint64_t id, argument, deadline;
  struct kfd_ioctl_wait_events_args request;
};

union request {
  char bytes[_IOC_SIZEMASK + 1];
  uint32_t id;  // the first field of several
  uint64_t available;
  struct kfd_ioctl_get_version_args version;
  struct kfd_ioctl_get_clock_counters_args clock;
  struct kfd_ioctl_get_process_apertures_new_args apertures;
  struct kfd_ioctl_alloc_memory_of_gpu_args allocation;
  struct kfd_ioctl_map_memory_to_gpu_args mapping;
  struct kfd_ioctl_create_queue_args queue;
  struct kfd_ioctl_create_event_args event;
  struct kfd_ioctl_wait_events_args wait;
};

static struct waiter waiters[MAX_WAITERS];
static int listener;

// The filter takes every ioctl of type 'K', which only the command makes.
int listen_for_ioctls(void) {
  struct sock_filter code[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_ioctl, 0, 4),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
      BPF_STMT(BPF_ALU | BPF_AND, 0xff00),
      BPF_JUMP(BPF_JMP | BPF_JEQ, 'K' << 8, 0, 1),
      BPF_STMT(BPF_RET, SECCOMP_RET_USER_NOTIF),
      BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
  };
  struct sock_fprog program = {sizeof code / sizeof *code, code};
  listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &program);
  check(listener >= 0, "seccomp");
  return listener;
}

bool peek(const struct process *p, uint64_t at, void *to, size_t size) {
  return process_vm_readv(p->pid, &(struct iovec){to, size}, 1, &(struct iovec){(void *)at, size}, 1, 0) == (ssize_t)size;
}

void poke(const struct process *p, uint64_t at, const void *from, size_t size) {
  process_vm_writev(p->pid, &(struct iovec){(void *)from, size}, 1, &(struct iovec){(void *)at, size}, 1, 0);
}

void fire(struct process *p, uint32_t event) {
  p->events[event % MAX_EVENTS].set = true;
  p->events[event % MAX_EVENTS].age++;
}

static void answer(uint64_t id, int error) {
  ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &(struct seccomp_notif_resp){.id = id, .error = -error});
}

// A waiter's entry for a signal starts with the last age that it saw, or 0.
static bool take_event(struct event *event, struct kfd_event_data *entry) {
  uint64_t seen;
  memcpy(&seen, entry, sizeof seen);
  bool is_signal = event->type == KFD_IOC_EVENT_SIGNAL;
  bool has_aged = is_signal && seen != 0 && seen != event->age;
  if (!event->set && !has_aged) return false;
  if (event->auto_reset) event->set = false;
  if (!is_signal) {
    memcpy(entry, event->data, sizeof event->data);
  } else if (seen != 0) {
    memcpy(entry, &event->age, sizeof event->age);
  }
  return true;
}

// try_waiter reports whether the wait is over.
static bool try_waiter(struct waiter *w) {
  static struct kfd_event_data entries[MAX_EVENTS];
  uint32_t count = w->request.num_events;
  bool interrupted = ioctl(listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &w->id) != 0;
  if (interrupted || count > MAX_EVENTS || !peek(w->process, w->request.events_ptr, entries, count * sizeof *entries)) return true;
  bool ready = false;
  for (uint32_t i = 0; i < count; i++) ready |= take_event(&w->process->events[entries[i].event_id % MAX_EVENTS], &entries[i]);
  if (!ready && now() < w->deadline) return false;
  w->request.wait_result = ready ? KFD_IOC_WAIT_RESULT_COMPLETE : KFD_IOC_WAIT_RESULT_TIMEOUT;
  poke(w->process, w->request.events_ptr, entries, count * sizeof *entries);
  poke(w->process, w->argument, &w->request, sizeof w->request);
  answer(w->id, 0);
  return true;
}

void wake_waiters(void) {
  for (struct waiter *w = waiters; w < waiters + MAX_WAITERS; w++) {
    if (w->process && try_waiter(w)) w->process = 0;
  }
}

static void add_waiter(struct process *p, const struct seccomp_notif *call, const struct kfd_ioctl_wait_events_args *request) {
  for (struct waiter *w = waiters; w < waiters + MAX_WAITERS; w++) {
    if (w->process) continue;
    *w = (struct waiter){p, call->id, call->data.args[2], now() + request->timeout * 1000000ull, *request};
    return;
  }
  answer(call->id, ENOSPC);
}

static struct process *process_of(pid_t tid) {
  pid_t pid = 0;
  FILE *status = fopen(format("/proc/%d/status", tid), "re");
  if (!status) return 0;
  for (char line[256]; pid == 0 && fgets(line, sizeof line, status);) sscanf(line, "Tgid: %d", &pid);
  fclose(status);
  struct process *unused = 0;
  for (struct process *p = processes; pid != 0 && p < processes + MAX_PROCESSES; p++) {
    if (p->pid == pid) return p;
    if (p->pid == 0 && !unused) unused = p;
  }
  if (unused) {
    memset(unused, 0, sizeof *unused);
    unused->pid = pid;
  }
  return unused;
}

static void list_apertures(struct process *p, struct kfd_ioctl_get_process_apertures_new_args *request) {
  for (int gpu = 0; gpu < options.gpus && gpu < (int)request->num_of_nodes; gpu++) {
    struct kfd_process_device_apertures one = {
        .lds_base = 1ull << 48, .lds_limit = (1ull << 48) + UINT32_MAX,
        .scratch_base = 2ull << 48, .scratch_limit = (2ull << 48) + UINT32_MAX,
        .gpuvm_base = 1 << 24, .gpuvm_limit = (1ull << 47) - 1,
        .gpu_id = FIRST_GPU_ID + gpu,
    };
    poke(p, request->kfd_process_device_apertures_ptr + gpu * sizeof one, &one, sizeof one);
  }
  request->num_of_nodes = options.gpus;
}

static int create_queue(struct process *p, struct kfd_ioctl_create_queue_args *request) {
  for (int i = 1; i < MAX_QUEUES; i++) {
    if (p->queues[i].used) continue;
    p->queues[i] = (struct queue){
        .used = true, .copies = request->queue_type != KFD_IOC_QUEUE_TYPE_COMPUTE_AQL, .gpu = (request->gpu_id - FIRST_GPU_ID) % MAX_GPUS,
        .ring = request->ring_base_address, .bytes = request->ring_size, .save_area = request->ctx_save_restore_address,
        .read_pointer = request->read_pointer_address, .write_pointer = request->write_pointer_address,
    };
    request->queue_id = i;
    request->doorbell_offset = 8 * i;
    return 0;
  }
  return ENOSPC;
}

static int create_event(struct process *p, struct kfd_ioctl_create_event_args *request) {
  for (int i = 1; i < MAX_EVENTS; i++) {
    if (p->events[i].used) continue;
    p->events[i] = (struct event){.used = true, .type = request->event_type, .auto_reset = request->auto_reset, .age = 1};
    request->event_id = request->event_slot_index = request->event_trigger_data = i;
    request->event_page_offset = 1 << 16;
    return 0;
  }
  return ENOSPC;
}

#define ON(name) case _IOC_NR(AMDKFD_IOC_##name)

// handle returns an error number. Requests that it does not know succeed.
static int handle(struct process *p, int number, union request *r) {
  static uint64_t next_offset = 1 << 20;
  switch (number) {
    ON(GET_VERSION):
      r->version = (struct kfd_ioctl_get_version_args){.major_version = 1, .minor_version = 16};
      break;
    ON(GET_CLOCK_COUNTERS):
      r->clock.gpu_clock_counter = r->clock.cpu_clock_counter = r->clock.system_clock_counter = now();
      r->clock.system_clock_freq = 1000000000;
      break;
    ON(ALLOC_MEMORY_OF_GPU):
      r->allocation.handle = r->allocation.mmap_offset = next_offset;
      next_offset += (r->allocation.size | 0xffff) + 1;
      break;
    ON(GET_PROCESS_APERTURES_NEW): list_apertures(p, &r->apertures); break;
    ON(MAP_MEMORY_TO_GPU):
    ON(UNMAP_MEMORY_FROM_GPU): r->mapping.n_success = r->mapping.n_devices; break;
    ON(AVAILABLE_MEMORY): r->available = 60ull << 30; break;
    ON(SET_XNACK_MODE): r->id = 0; break;
    ON(CREATE_QUEUE): return create_queue(p, &r->queue);
    ON(DESTROY_QUEUE): p->queues[r->id % MAX_QUEUES].used = false; break;
    ON(CREATE_EVENT): return create_event(p, &r->event);
    ON(DESTROY_EVENT): p->events[r->id % MAX_EVENTS].used = false; break;
    ON(SET_EVENT): fire(p, r->id); break;
    ON(RESET_EVENT): p->events[r->id % MAX_EVENTS].set = false; break;
    ON(SVM):
    ON(SMI_EVENTS): return EINVAL;
  }
  return 0;
}

void serve(const struct seccomp_notif *call) {
  static union request request;
  struct process *p = process_of(call->pid);
  uint64_t code = call->data.args[1], argument = call->data.args[2];
  int number = _IOC_NR(code);
  if (!p || !peek(p, argument, &request, _IOC_SIZE(code))) {
    answer(call->id, EFAULT);
  } else if (number == options.held_ioctl) {
    announce_stuck();
  } else if (number == _IOC_NR(AMDKFD_IOC_WAIT_EVENTS)) {
    add_waiter(p, call, &request.wait);
  } else {
    int error = handle(p, number, &request);
    if (_IOC_DIR(code) & _IOC_READ) poke(p, argument, &request, _IOC_SIZE(code));
    answer(call->id, error);
  }
}
