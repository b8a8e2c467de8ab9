#ifndef AFTERGLOW_PLATFORM_RELAX_H
#define AFTERGLOW_PLATFORM_RELAX_H

/* Tells the core that this thread is spinning. */
static inline void relax(void) { /* NOLINT(modernize-redundant-void-arg): this is C */
#ifdef __aarch64__
  __asm__ volatile("yield");
#else
  __builtin_ia32_pause();
#endif
}

#endif
