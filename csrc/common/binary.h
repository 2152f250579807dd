#ifndef SB_BINARY_H
#define SB_BINARY_H

#include <string.h>

#include "common/system.h"

enum { SB_BINARY_PROBE = 8 * 1024 };

/* Whether a file that starts with these bytes is binary: a NUL early on, or a UTF-16 BOM. */
static inline bool sb_is_binary(const char *bytes, size_t size) {
  if (size >= 2 && (memcmp(bytes, "\xFF\xFE", 2) == 0 || memcmp(bytes, "\xFE\xFF", 2) == 0))
    return true;
  return memchr(bytes, '\0', sb_min(size, SB_BINARY_PROBE)) != NULL;
}

#endif
