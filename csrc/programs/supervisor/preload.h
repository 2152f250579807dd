/* GCC makes five calls to find the real path of each header that it tries, which are most of the
   calls of a C build. So its compilers are given a library, programs/preload/lookups.c, that asks
   the kernel itself wherever the view is the same as the host. No promise rests on it: it has no
   right that a command lacks. */
#ifndef SB_PRELOAD_H
#define SB_PRELOAD_H

#include "programs/supervisor/call.h"
#include "programs/supervisor/reply.h"

/* The library's question is readlinkat(2) with this for a directory, and an absolute path. The
   result is the length of a start of that path, doubled, plus 1 if that start is a plain tree: a
   directory with no link on the way to it, below which the view is the same as the host. */
enum { SB_ASK_FOR_TREE = -0x5b00 };

/* False if the call is not that question, nor a loader's search for the library. */
bool sb_take_preload_call(const SbNotice *notice, const SbCall *call, long *outcome);

#endif
