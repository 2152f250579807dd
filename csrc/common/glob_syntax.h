/* What the glob compiler and the matcher share. Patterns here end in a NUL. */
#ifndef SB_GLOB_SYNTAX_H
#define SB_GLOB_SYNTAX_H

#include <stdbool.h>
#include <stdint.h>

enum { SB_GLOB_ANY_KIND = 'a', SB_GLOB_DIRECTORIES = 'd' }; /* the flag that ends an alternative */

/* Reads the class whose '[' is at `at`, and says whether `wanted` is in it. Returns what follows
   the class, or NULL if it is malformed. */
const char *sb_glob_class(const char *at, uint32_t wanted, bool *holds);

#endif
