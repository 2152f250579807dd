/* Glob patterns over absolute paths, as text. Matching backtracks only to the latest star, so its
   cost is at worst the pattern's length times the path's. */
#ifndef SB_GLOB_H
#define SB_GLOB_H

#include "common/buffer.h"

/* Zeroed, it matches nothing. */
typedef struct {
  SbBuffer program; /* for each alternative: its segments, each ending in '/', a flag and a NUL */
  bool names_git;
} SbGlob;

/* What a pattern says of a path, as bits. */
enum { SB_GLOB_MATCH = 1, SB_GLOB_BELOW = 2 /* something inside this directory could match */ };

/* Returns NULL, or what is wrong with the pattern. Free the glob in either case. */
const char *sb_glob_compile(SbGlob *glob, const char *pattern, size_t size);
void sb_glob_free(SbGlob *glob);

/* `path` is absolute and normalised, and ends in '/' if it is a directory. */
int sb_glob_test(const SbGlob *glob, const char *path, size_t size);

/* As sb_glob_test for an entry that a search meets: `.git` counts only if the pattern names it. */
int sb_glob_visit(const SbGlob *glob, const char *path, size_t size);

#endif
