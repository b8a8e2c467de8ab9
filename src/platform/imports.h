/* The functions of the C library that generated code may call. */
#ifndef AFTERGLOW_PLATFORM_IMPORTS_H
#define AFTERGLOW_PLATFORM_IMPORTS_H

#include "platform/embedded.h"

/* Null if there is none of that name. A table serves static programs too, unlike dlsym. */
AFTERGLOW_EMBEDDED void* find_import(const char* name);

#endif
