/* Small helpers over libc that every part needs. */
#ifndef SB_SYSTEM_H
#define SB_SYSTEM_H

#include <stdbool.h>
#include <stddef.h>

/* For code that never calls Lua: a Lua error unwinds past cleanup attributes. */
#define SB_AUTO(cleaner) __attribute__((cleanup(cleaner)))
#define SB_PRINTF(text, first) __attribute__((format(printf, text, first)))
#define SB_COUNT(array) (sizeof(array) / sizeof *(array))

static inline size_t sb_min(size_t a, size_t b) { return a < b ? a : b; }

/* Closes `*fd` if it is open and sets it to -1, keeping errno. */
void sb_close(int *fd);
/* Closes every descriptor from `lowest` up. */
void sb_close_from(int lowest);
bool sb_write_all(int fd, const void *bytes, size_t size);

/* Monotonic seconds. */
double sb_now(void);
/* The timeout for poll(2) that ends at `deadline`, which may be infinite. */
int sb_poll_timeout(double deadline);

/* The library's stable error code for an errno value. */
const char *sb_errno_code(int error);

#endif
