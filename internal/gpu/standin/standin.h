// What the parts of the stand-in driver share. README.md says what it is for.
#pragma once
#define _GNU_SOURCE
#include <linux/kfd_ioctl.h>
#include <linux/seccomp.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

enum { MAX_GPUS = 8, MAX_EVENTS = 4096, MAX_QUEUES = 64, MAX_PROCESSES = 16, FIRST_GPU_ID = 4000 };

struct options {
  int gpus;
  bool dead;           // no packet is ever looked at
  bool dead_streams;   // only the runtime's own queue is served
  bool dead_copies;    // the copy engines do nothing
  bool early_index;    // a launch leaves its queue as it starts, not as it ends
  bool lagging_index;  // the read index is written only once the queue is empty
  int held_ioctl;      // the number of a request that is never answered, or -1
};

struct event {
  bool used, set, auto_reset;
  uint32_t type;
  uint64_t age;
  char data[32];
};

struct queue {
  bool used, copies;
  bool running;  // the launch at next has started
  int gpu;
  uint64_t ring, bytes, read_pointer, write_pointer, save_area;
  uint64_t next;   // the index of the first packet that has not finished
  uint64_t until;  // when a slow launch ends
};

struct process {
  pid_t pid;
  bool faulted;  // its queues are no longer served
  struct event events[MAX_EVENTS];
  struct queue queues[MAX_QUEUES];
};

extern struct options options;
extern struct process processes[MAX_PROCESSES];

// main.c
void check(bool ok, const char *what);
uint64_t now(void);
const char *format(const char *pattern, ...) __attribute__((format(printf, 1, 2)));
void announce_stuck(void);

// files.c
void lay_out_files(void);
void show_load(int gpu, bool busy);

// driver.c
int listen_for_ioctls(void);
void serve(const struct seccomp_notif *call);
void wake_waiters(void);
bool peek(const struct process *p, uint64_t at, void *to, size_t size);
void poke(const struct process *p, uint64_t at, const void *from, size_t size);
void fire(struct process *p, uint32_t event);

// gpu.c
void run_gpus(void);
