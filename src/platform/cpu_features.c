#include "platform/cpu_features.h"

#include <string.h>

#ifdef __aarch64__

#include <sys/auxv.h>

AFTERGLOW_EMBEDDED uint64_t host_features(void) { return getauxval(AT_HWCAP); }

AFTERGLOW_EMBEDDED int has_feature(uint64_t features, const char* name) {
  enum { DOTPROD_BIT = 20 };
  return strcmp(name, "dotprod") == 0 && (features >> DOTPROD_BIT & 1) != 0;
}

#else

#include <cpuid.h>

enum cpuid_word { IN_EAX, IN_EBX, IN_ECX, IN_EDX };
/* The bits of XCR0 that say that the operating system saves these registers. */
enum { SAVES_YMM = 0x06, SAVES_ZMM = 0xE6 };

/* In the order of their leaves, so that each is asked for once. */
static const struct cpu_feature {
  const char* name;
  uint32_t leaf;
  uint32_t subleaf;
  enum cpuid_word word;
  uint32_t bit;
  uint32_t saved_registers;
} cpu_features[] = {
    {"xsave", 1, 0, IN_ECX, 27, 0}, /* OSXSAVE: the system has turned it on, so XCR0 can be read */
    {"sse3", 1, 0, IN_ECX, 0, 0},
    {"ssse3", 1, 0, IN_ECX, 9, 0},
    {"fma", 1, 0, IN_ECX, 12, SAVES_YMM},
    {"cx16", 1, 0, IN_ECX, 13, 0},
    {"sse4.1", 1, 0, IN_ECX, 19, 0},
    {"sse4.2", 1, 0, IN_ECX, 20, 0},
    {"movbe", 1, 0, IN_ECX, 22, 0},
    {"popcnt", 1, 0, IN_ECX, 23, 0},
    {"avx", 1, 0, IN_ECX, 28, SAVES_YMM},
    {"f16c", 1, 0, IN_ECX, 29, SAVES_YMM},
    {"bmi", 7, 0, IN_EBX, 3, 0},
    {"avx2", 7, 0, IN_EBX, 5, SAVES_YMM},
    {"bmi2", 7, 0, IN_EBX, 8, 0},
    {"avx512f", 7, 0, IN_EBX, 16, SAVES_ZMM},
    {"avx512dq", 7, 0, IN_EBX, 17, SAVES_ZMM},
    {"avx512cd", 7, 0, IN_EBX, 28, SAVES_ZMM},
    {"avx512bw", 7, 0, IN_EBX, 30, SAVES_ZMM},
    {"avx512vl", 7, 0, IN_EBX, 31, SAVES_ZMM},
    {"avx512vnni", 7, 0, IN_ECX, 11, SAVES_ZMM},
    {"avxvnni", 7, 1, IN_EAX, 4, SAVES_YMM},
    {"avx512bf16", 7, 1, IN_EAX, 5, SAVES_ZMM},
    {"sahf", 0x80000001, 0, IN_ECX, 0, 0},
    {"lzcnt", 0x80000001, 0, IN_ECX, 5, 0},
};
enum { CPU_FEATURE_COUNT = sizeof(cpu_features) / sizeof(cpu_features[0]) };

AFTERGLOW_EMBEDDED uint64_t host_features(void) {
  uint64_t found = 0;
  uint32_t words[4] = {0};
  uint32_t saved = 0;
  for (int i = 0; i < CPU_FEATURE_COUNT; ++i) {
    const struct cpu_feature* f = &cpu_features[i];
    if (i == 0 || f->leaf != f[-1].leaf || f->subleaf != f[-1].subleaf) {
      memset(words, 0, sizeof(words)); /* for a leaf that the CPU lacks */
      __get_cpuid_count(f->leaf, f->subleaf, &words[0], &words[1], &words[2], &words[3]);
    }
    if ((words[f->word] >> f->bit & 1) == 0 || (f->saved_registers & ~saved) != 0) continue;
    found |= UINT64_C(1) << i;
    if (i == 0) __asm__ volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
  }
  return found;
}

AFTERGLOW_EMBEDDED int has_feature(uint64_t features, const char* name) {
  for (int i = 0; i < CPU_FEATURE_COUNT; ++i) {
    if (strcmp(name, cpu_features[i].name) == 0) return (features >> i & 1) != 0;
  }
  return 0;
}

#endif
