/* Finds the matching lines of a stream, in bounded memory. One thread uses one searcher, for one
   stream after another. */
#ifndef SB_GREP_H
#define SB_GREP_H

#include <stdint.h>

#include "common/buffer.h"

enum { SB_GREP_CHUNK = 128 * 1024, SB_GREP_PROBLEM = 192 };

typedef struct SbGrep SbGrep;

/* NULL on failure, with the reason in `problem`. */
SbGrep *sb_grep_new(const char *text, size_t size, bool regex, char problem[SB_GREP_PROBLEM]);
void sb_grep_free(SbGrep *grep);

/* Starts a stream, and gives the buffer for its bytes. Add at most SB_GREP_CHUNK at a time: at the
   start, and after each SB_GREP_HUNGRY. */
SbBuffer *sb_grep_start(SbGrep *grep);

typedef struct {
  int64_t number;
  const char *text; /* at most 2,000 bytes around the match; good until the next call */
  size_t size;
} SbGrepLine;

typedef enum {
  SB_GREP_LINE,
  SB_GREP_HUNGRY,
  SB_GREP_PAUSED,  /* the clock passed `until`; call again to go on */
  SB_GREP_DONE,    /* the stream is used up, or is binary */
  SB_GREP_GAVE_UP, /* the regex reached its limits */
} SbGrepStatus;

/* `last`: the buffer holds the stream's end. */
SbGrepStatus sb_grep_next(SbGrep *grep, bool last, double until, SbGrepLine *line);

#endif
