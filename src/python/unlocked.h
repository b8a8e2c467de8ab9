#pragma once

#include <nanobind/nanobind.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/interrupt.h"
#include "serving/state.h"

namespace afterglow::python {

/// Releases the GIL for work that may take long. Python's signal handlers still run during it, and
/// one that raises, as that of Ctrl-C does, ends it.
class Unlocked {
  static void run_signal_handlers() {
    if (syscall(SYS_gettid) != getpid()) return;  // only the main thread runs them
    const nanobind::gil_scoped_acquire acquired;
    if (PyErr_CheckSignals() != 0) throw nanobind::python_error();
  }

  nanobind::gil_scoped_release released_;
  Interruptible interruptible_{run_signal_handlers};
};

/// Holds on to the GIL unless it has to wait.
inline std::unique_lock<serving::Turns> take_turn(serving::Turns& turns) {
  std::unique_lock turn(turns, std::try_to_lock);
  if (!turn) {
    const Unlocked unlocked;
    turn.lock();
  }
  return turn;
}

}  // namespace afterglow::python
