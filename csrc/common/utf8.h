/* Character boundaries in bytes that may or may not be UTF-8. */
#ifndef SB_UTF8_H
#define SB_UTF8_H

#include <stddef.h>

/* The length of the well-formed character at `text`, or 0 if there is none. */
size_t sb_utf8_length(const char *text, size_t size);
/* `size`, less the start of a character that the end of `text` cuts short. */
size_t sb_utf8_whole_prefix(const char *text, size_t size);
/* How many bytes at the start of `text`, at most 3, finish a character that began before it. */
size_t sb_utf8_orphans(const char *text, size_t size);

#endif
