/* Some files are C, so that bundles can hold the very code that the library runs. There they are
   joined into one file, in which nothing may be visible to another bundle. */
#ifndef AFTERGLOW_PLATFORM_EMBEDDED_H
#define AFTERGLOW_PLATFORM_EMBEDDED_H

#if defined(AFTERGLOW_IN_BUNDLE)
#define AFTERGLOW_EMBEDDED static __attribute__((unused))
#elif defined(__cplusplus)
#define AFTERGLOW_EMBEDDED extern "C"
#else
#define AFTERGLOW_EMBEDDED __attribute__((visibility("hidden")))
#endif

#endif
