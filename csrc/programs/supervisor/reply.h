/* Answers the call that the supervisor has taken from the kernel, and reaches its caller's memory.
 */
#ifndef SB_REPLY_H
#define SB_REPLY_H

#include <limits.h>
#include <linux/seccomp.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
  int listener;
  struct seccomp_notif call;
  bool is_afar; /* its caller seems to have run on another processor than ours */
} SbNotice;

/* An outcome is a call's result, or an errno below zero, or one of these. */
#define SB_ANSWERED LONG_MIN
#define SB_CONTINUE (LONG_MIN + 1) /* only where the kernel would refuse the bad case anyway */

void sb_reply_prepare(int listener);
/* Receives the call that has come to the notice's listener. False if it has been given up. */
bool sb_notice_take(SbNotice *notice);
void sb_reply(const SbNotice *notice, long outcome);
/* Gives the caller a descriptor and closes ours. The outcome is its number there. */
long sb_reply_lend(const SbNotice *notice, int fd, bool closes_on_exec);
/* The same but quicker, for the thread that takes the calls. With -1, the outcome is errno. */
long sb_reply_with(const SbNotice *notice, int fd, bool closes_on_exec);
/* False once the caller has died, when its number may be another process's. */
bool sb_is_waiting(const SbNotice *notice);

/* Each gives 0 or -EFAULT. */
long sb_caller_read(const SbNotice *notice, uint64_t address, void *bytes, size_t size);
long sb_caller_write(const SbNotice *notice, uint64_t address, const void *bytes, size_t size);

/* A call that may block for as long as the sandbox likes. It owns the descriptors. */
typedef struct SbSlowCall {
  SbNotice notice;
  long (*perform)(struct SbSlowCall *slow);
  int file, socket, flags;
  size_t size;
  char address[128];
} SbSlowCall;
/* Performs a copy of it on a thread. */
long sb_reply_later(const SbSlowCall *slow);

#endif
