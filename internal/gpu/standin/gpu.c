// The stand-in GPU. It retires packets in order, one at a time, and neither runs code nor copies data.
#include "standin.h"

#include <signal.h>
#include <string.h>

#include "orders.h"

enum { PACKET_VENDOR = 0, PACKET_INVALID = 1, PACKET_DISPATCH = 2, PACKET_BARRIER_AND = 3, FORMAT_BARRIER_VALUE = 2, PACKET_BYTES = 64 };
enum { SIGNAL_VALUE = 8, SIGNAL_MAILBOX = 16, SIGNAL_EVENT = 24, SIGNAL_START = 32, SIGNAL_END = 40 };
enum { SDMA_COPY = 1, SDMA_FENCE = 5, SDMA_TRAP = 6, SDMA_POLL = 8, SDMA_ATOMIC = 10, SDMA_FILL = 11, SDMA_TIMESTAMP = 13, SDMA_FLUSH = 17 };
// The bits of a queue's error, and where its save area says that they go.
enum { ERROR_TRAP = 1 << 1, ERROR_ILLEGAL = 1 << 3, ERROR_APERTURE = 1 << 5, SAVE_ERROR_ADDRESS = 24, SAVE_ERROR_EVENT = 32 };
// The runtime's own queue is the only one this small.
enum { OWN_QUEUE_BYTES = 64 * PACKET_BYTES };

static uint64_t word(const struct process *p, uint64_t at) {
  uint64_t value = 0;
  peek(p, at, &value, sizeof value);
  return value;
}

static void set_word(const struct process *p, uint64_t at, uint64_t value) { poke(p, at, &value, sizeof value); }

static void raise_exception(struct process *p, uint32_t type, const void *data, size_t size) {
  for (int i = 0; i < MAX_EVENTS; i++) {
    if (!p->events[i].used || p->events[i].type != type) continue;
    memcpy(p->events[i].data, data, size);
    fire(p, i);
  }
  p->faulted = true;
}

static void raise_queue_error(struct process *p, const struct queue *q, uint64_t error) {
  set_word(p, word(p, q->save_area + SAVE_ERROR_ADDRESS), error);
  fire(p, word(p, q->save_area + SAVE_ERROR_EVENT));
  p->faulted = true;
}

// obey reports whether a launch is over.
static bool obey(struct process *p, struct queue *q, uint64_t order) {
  struct kfd_hsa_memory_exception_data fault = {.gpu_id = FIRST_GPU_ID + q->gpu};
  struct kfd_hsa_hw_exception_data reset = {.gpu_id = fault.gpu_id, .memory_lost = 1, .reset_cause = order == ORDER_ECC};
  switch (order) {
    case ORDER_SLOW:
      if (!q->running) q->until = now() + 100000000;
      return now() >= q->until;
    case ORDER_HANG: break;
    case ORDER_FAULT:
      fault.failure.NotPresent = 1;
      fault.va = 0x7000dead000;
      raise_exception(p, KFD_IOC_EVENT_MEMORY, &fault, sizeof fault);
      break;
    case ORDER_ECC_FAULT:
      fault.ErrorType = KFD_MEM_ERR_SRAM_ECC;
      raise_exception(p, KFD_IOC_EVENT_MEMORY, &fault, sizeof fault);
      break;
    case ORDER_ECC:
    case ORDER_RESET: raise_exception(p, KFD_IOC_EVENT_HW_EXCEPTION, &reset, sizeof reset); break;
    case ORDER_TRAP: raise_queue_error(p, q, ERROR_TRAP); break;
    case ORDER_ILLEGAL: raise_queue_error(p, q, ERROR_ILLEGAL); break;
    case ORDER_APERTURE: raise_queue_error(p, q, ERROR_APERTURE); break;
    default: return true;
  }
  return false;
}

// may_pass is true for any packet but a barrier that still waits.
static bool may_pass(const struct process *p, const uint64_t *packet) {
  uint8_t type = packet[0], vendor_format = packet[0] >> 16;
  if (type == PACKET_BARRIER_AND) {
    for (int i = 1; i <= 5; i++) {
      if (packet[i] && word(p, packet[i] + SIGNAL_VALUE) != 0) return false;
    }
  } else if (type == PACKET_VENDOR && vendor_format == FORMAT_BARRIER_VALUE && packet[1]) {
    int64_t have = word(p, packet[1] + SIGNAL_VALUE) & packet[3], want = packet[2];
    return (bool[]){have == want, have != want, have < want, have >= want}[packet[4] & 3];
  }
  return true;
}

static void complete(struct process *p, uint64_t signal) {
  set_word(p, signal + SIGNAL_START, now());
  set_word(p, signal + SIGNAL_END, now());
  set_word(p, signal + SIGNAL_VALUE, word(p, signal + SIGNAL_VALUE) - 1);
  if (word(p, signal + SIGNAL_MAILBOX)) fire(p, word(p, signal + SIGNAL_EVENT));
}

// step_packets reports whether it has finished a packet.
static bool step_packets(struct process *p, struct queue *q) {
  const uint8_t invalid = PACKET_INVALID;
  uint64_t packet[8], slot = q->ring + q->next * PACKET_BYTES % q->bytes;
  if (q->next >= word(p, q->write_pointer) || !peek(p, slot, packet, sizeof packet)) return false;
  uint8_t type = packet[0];
  if (type == PACKET_INVALID && !q->running) return false;  // not written yet
  bool is_dead_stream = options.dead_streams && q->bytes > OWN_QUEUE_BYTES;
  if (options.dead || is_dead_stream) {
    announce_stuck();
    return false;
  }
  if (type == PACKET_DISPATCH || q->running) {
    if (options.early_index && !q->running) {
      poke(p, slot, &invalid, 1);
      set_word(p, q->read_pointer, q->next + 1);
    }
    q->running = !obey(p, q, word(p, packet[5]));
    if (q->running) return false;
  } else if (!may_pass(p, packet)) {
    return false;
  }
  poke(p, slot, &invalid, 1);
  q->next++;
  if (!options.lagging_index || q->next == word(p, q->write_pointer)) set_word(p, q->read_pointer, q->next);
  if (packet[7]) complete(p, packet[7]);
  return true;
}

// step_copies reports whether it has finished a command. A copy engine's indices count bytes.
static bool step_copies(struct process *p, struct queue *q) {
  if (q->next >= word(p, q->write_pointer)) return false;
  if (options.dead_copies) {
    announce_stuck();
    return false;
  }
  uint32_t command[8] = {0}, words = 1;
  for (int i = 0; i < 8; i++) peek(p, q->ring + (q->next + 4 * i) % q->bytes, &command[i], 4);
  uint64_t address = command[1] | (uint64_t)command[2] << 32;
  switch (command[0] & 0xff) {
    case SDMA_COPY: words = 7; break;
    case SDMA_FILL:
    case SDMA_FLUSH: words = 5; break;
    case SDMA_FENCE:
      words = 4;
      poke(p, address, &command[3], 4);
      break;
    case SDMA_TRAP:
      words = 2;
      fire(p, command[1]);
      break;
    case SDMA_POLL:
      words = 6;
      if (command[0] >> 31 && ((uint32_t)word(p, address) & command[4]) != command[3]) return false;
      break;
    case SDMA_ATOMIC:
      words = 8;
      set_word(p, address, word(p, address) + (command[3] | (uint64_t)command[4] << 32));
      break;
    case SDMA_TIMESTAMP:
      words = 3;
      set_word(p, address, now());
      break;
  }
  q->next += 4 * words;
  set_word(p, q->read_pointer, q->next);
  return true;
}

void run_gpus(void) {
  bool busy[MAX_GPUS] = {0};
  for (struct process *p = processes; p < processes + MAX_PROCESSES; p++) {
    if (p->pid && kill(p->pid, 0) != 0) p->pid = 0;
    for (struct queue *q = p->queues; p->pid && q < p->queues + MAX_QUEUES; q++) {
      while (q->used && !p->faulted && (q->copies ? step_copies : step_packets)(p, q)) {}
      busy[q->gpu] |= q->used && q->running && !p->faulted;
    }
  }
  for (int gpu = 0; gpu < options.gpus; gpu++) show_load(gpu, busy[gpu]);
}
