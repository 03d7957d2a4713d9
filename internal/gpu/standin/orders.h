// The stand-in GPU runs no code. It finishes every launch at once, unless the kernel's first argument is one of these.
#pragma once

enum Order {
  ORDER_FINISH = 0x5eed0000aa00,
  ORDER_SLOW,       // finish after 0.1 s
  ORDER_HANG,       // never finish
  ORDER_FAULT,      // touch a page that is not mapped
  ORDER_RESET,      // be lost in a reset of the GPU
  ORDER_ECC,        // meet an ECC error, which resets the GPU
  ORDER_ECC_FAULT,  // meet an ECC error that is reported as a memory fault
  ORDER_TRAP,
  ORDER_ILLEGAL,    // run an illegal instruction
  ORDER_APERTURE,   // touch an address outside every aperture
};
