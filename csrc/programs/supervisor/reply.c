#include "programs/supervisor/reply.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>

#include "common/system.h"
#include "programs/supervisor/call.h"

enum { MAX_SLOW = 256, SLOW_STACK = 128 * 1024 };

/* From Linux 6.6: the caller and the supervisor hand one processor back and forth. */
#define SET_FLAGS _IOW('!', 4, uint64_t)
enum { SYNC_WAKE_UP = 1 };
static bool shares_processor;
static _Thread_local int last_processor = -1; /* where this thread last replied */

void sb_reply_prepare(int listener) {
  shares_processor = ioctl(listener, SET_FLAGS, (uint64_t)SYNC_WAKE_UP) == 0;
}

/* A call that finds us idle brings us to its processor. One that comes while we are busy does not,
   and to hand it ours would leave two jobs of a build on one processor, and another idle. */
bool sb_notice_take(SbNotice *notice) {
  static __u32 neighbour;
  memset(&notice->call, 0, sizeof notice->call);
  if (ioctl(notice->listener, SECCOMP_IOCTL_NOTIF_RECV, &notice->call) != 0) return false;
  if (sched_getcpu() != last_processor) neighbour = notice->call.pid;
  notice->is_afar = shares_processor && notice->call.pid != neighbour;
  return true;
}

void sb_reply(const SbNotice *notice, long outcome) {
  struct seccomp_notif_resp response = {.id = notice->call.id};
  if (outcome == SB_ANSWERED) return;
  if (outcome == SB_CONTINUE)
    response.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
  else if (outcome < 0)
    response.error = (int)outcome;
  else
    response.val = outcome;
  if (notice->is_afar) ioctl(notice->listener, SET_FLAGS, (uint64_t)0);
  ioctl(notice->listener, SECCOMP_IOCTL_NOTIF_SEND, &response);
  if (notice->is_afar) ioctl(notice->listener, SET_FLAGS, (uint64_t)SYNC_WAKE_UP);
  last_processor = sched_getcpu();
}

static long add(const SbNotice *notice, int fd, bool closes_on_exec, unsigned flags) {
  struct seccomp_notif_addfd addition = {notice->call.id, flags, (uint32_t)fd, 0,
                                         closes_on_exec ? O_CLOEXEC : 0};
  int theirs = fd < 0 ? -1 : ioctl(notice->listener, SECCOMP_IOCTL_NOTIF_ADDFD, &addition);
  sb_close(&fd);
  return theirs < 0 ? -errno : theirs;
}

long sb_reply_lend(const SbNotice *notice, int fd, bool closes_on_exec) {
  return add(notice, fd, closes_on_exec, 0);
}

/* Keeps a thread on our processor, if it may run there. `before` is where it could run. */
static bool tether(pid_t thread, int processor, cpu_set_t *before) {
  cpu_set_t here = {0};
  CPU_SET(processor, &here);
  return sched_getaffinity(thread, sizeof *before, before) == 0 && CPU_ISSET(processor, before) &&
         sched_setaffinity(thread, sizeof here, &here) == 0;
}

/* The kernel wakes the caller to take a descriptor, and does so on an idle processor, whose caches
   are cold. A compiler would move at each header, and lose 5% by that. The caller is let go before
   its call returns, so it never sees this. */
long sb_reply_with(const SbNotice *notice, int fd, bool closes_on_exec) {
  cpu_set_t theirs, ours;
  pid_t caller = (pid_t)notice->call.pid;
  int processor = sched_getcpu();
  if (fd < 0 || !shares_processor || notice->is_afar || !tether(caller, processor, &theirs)) {
    long number = add(notice, fd, closes_on_exec, SECCOMP_ADDFD_FLAG_SEND);
    last_processor = sched_getcpu();
    return number < 0 ? number : SB_ANSWERED;
  }
  bool holds_self = tether(0, processor, &ours);
  long outcome = sb_reply_lend(notice, fd, closes_on_exec);
  if (holds_self) sched_setaffinity(0, sizeof ours, &ours);
  /* Even if it has died: a thread that calls exec takes the first one's number, and may be held. */
  sched_setaffinity(caller, sizeof theirs, &theirs);
  return outcome;
}

bool sb_is_waiting(const SbNotice *notice) {
  return ioctl(notice->listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &notice->call.id) == 0;
}

long sb_caller_read(const SbNotice *notice, uint64_t address, void *bytes, size_t size) {
  pid_t caller = (pid_t)notice->call.pid;
  return sb_transfer(caller, address, bytes, size, false) && sb_is_waiting(notice) ? 0 : -EFAULT;
}

long sb_caller_write(const SbNotice *notice, uint64_t address, const void *bytes, size_t size) {
  pid_t caller = (pid_t)notice->call.pid;
  return sb_is_waiting(notice) && sb_transfer(caller, address, (void *)bytes, size, true) ? 0
                                                                                          : -EFAULT;
}

static struct Waiter {
  SbSlowCall slow;
  pthread_t thread;
  bool is_used;
} waiters[MAX_SLOW];

static void *wait_for(void *argument) {
  SbSlowCall *slow = argument;
  long outcome = slow->perform(slow);
  sb_close(&slow->socket); /* first, or the caller's close would not be the last */
  sb_close(&slow->file);
  sb_reply(&slow->notice, outcome);
  return NULL;
}

static void interrupt(int number) { (void)number; }

/* One that outlives its caller would stand in as the reader of a FIFO. */
static void end_if_abandoned(struct Waiter *waiter) {
  if (!waiter->is_used || sb_is_waiting(&waiter->slow.notice)) return;
  for (struct timespec until; waiter->is_used;) {
    pthread_kill(waiter->thread, SIGUSR1);
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec = (until.tv_nsec + 1000000) % 1000000000;
    waiter->is_used = pthread_timedjoin_np(waiter->thread, NULL, &until) != 0;
  }
}

long sb_reply_later(const SbSlowCall *slow) {
  sigaction(SIGUSR1, &(struct sigaction){.sa_handler = interrupt}, NULL);
  struct Waiter *vacant = NULL;
  for (struct Waiter *waiter = waiters + MAX_SLOW; waiter-- > waiters;) {
    end_if_abandoned(waiter);
    if (!waiter->is_used) vacant = waiter;
  }
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, SLOW_STACK);
  if (vacant) {
    vacant->slow = *slow;
    vacant->is_used = pthread_create(&vacant->thread, &attributes, wait_for, &vacant->slow) == 0;
  }
  pthread_attr_destroy(&attributes);
  if (vacant && vacant->is_used) return SB_ANSWERED;
  sb_close(&(int){slow->file});
  sb_close(&(int){slow->socket});
  return -EAGAIN;
}
