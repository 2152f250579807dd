/* A confined sandbox shares the host's process numbers. Its own processes are our descendants, and
   to it no other exists. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "common/process_tree.h"
#include "common/system.h"
#include "programs/supervisor/confine.h"

enum { TERMINAL_MAJOR = 136, TRIES = 4 };

/* The guest adopts orphans. Each command starts a session, and cannot go back to the guest's. */
SbKin sb_kin(pid_t process) {
  SbProcess own, above;
  for (int tries = 0; tries < TRIES && process > 0 && sb_read_process(AT_FDCWD, process, &own);
       tries++) {
    if (own.session == sb_confined) return own.parent == getpid() ? SB_GUEST : SB_RUNNER;
    above.parent = own.parent;
    while (above.parent > 1 && sb_read_process(AT_FDCWD, (pid_t)above.parent, &above))
      if (above.session == sb_confined) return SB_COMMAND;
    if (above.parent <= 1) break; /* else an ancestor has just died */
  }
  return SB_STRANGER;
}

pid_t sb_process_of(pid_t thread) { return (pid_t)sb_process_status(thread, "\nTgid:", 10); }

int sb_terminal_of(pid_t process) {
  SbProcess fields;
  bool has_one = sb_read_process(AT_FDCWD, process, &fields) &&
                 major((dev_t)fields.terminal) == TERMINAL_MAJOR;
  return has_one ? (int)minor((dev_t)fields.terminal) : -1;
}

static void note_command(pid_t process, void *found) {
  if (sb_is_commands(AT_FDCWD, process, sb_confined)) *(bool *)found = true;
}

bool sb_has_commands(void) {
  bool found = false;
  sb_visit_processes(sb_confined, true, note_command, &found);
  return found;
}

/* The descriptor comes first, so that the signal goes to the process that was judged. */
static long signal_process(pid_t process, int number, siginfo_t *details) {
  SB_AUTO(sb_close) int target = (int)syscall(SYS_pidfd_open, process, 0);
  SbKin kin = target < 0 ? SB_STRANGER : sb_kin(process);
  if (kin == SB_STRANGER || kin == SB_GUEST) return kin == SB_GUEST ? 0 : -ESRCH;
  return syscall(SYS_pidfd_send_signal, target, number, details, 0) == 0 ? 0 : -errno;
}

typedef struct {
  pid_t group, spared;
  int number;
  bool is_found;
} Broadcast;

static void reach(pid_t process, void *context) {
  Broadcast *broadcast = context;
  bool is_everyone = broadcast->group == 1;
  if (is_everyone ? process == broadcast->spared : getpgid(process) != broadcast->group) return;
  broadcast->is_found = true;
  if (is_everyone) signal_process(process, broadcast->number, NULL);
}

/* A group lies in one session, so with one member inside it is wholly inside. */
static long signal_group(pid_t caller, pid_t group, int number) {
  Broadcast broadcast = {group, sb_process_of(caller), number, false};
  if (group != sb_confined) sb_visit_processes(sb_confined, true, reach, &broadcast);
  if (!broadcast.is_found) return -ESRCH;
  return group == 1 || kill(-group, number) == 0 ? 0 : -errno;
}

static bool is_own(pid_t caller, pid_t thread) {
  return thread == caller || (thread > 0 && sb_process_of(thread) == sb_process_of(caller));
}

static long signal_thread(pid_t caller, pid_t process, pid_t thread, int number) {
  if (is_own(caller, process)) return SB_CONTINUE;
  SbKin kin = sb_kin(process);
  if (kin == SB_STRANGER || kin == SB_GUEST) return kin == SB_GUEST ? 0 : -ESRCH;
  return syscall(SYS_tgkill, process, thread, number) == 0 ? 0 : -errno;
}

/* A signal can end the wait for the supervisor, and few programs expect EINTR from fork or stat. A
   shell gets this one all the time. */
static long restart_after_children(const SbNotice *notice) {
  uint64_t flags, address = notice->call.data.args[1] + sizeof(void *); /* after the handler */
  if (sb_caller_read(notice, address, &flags, sizeof flags) == 0 && !(flags & SA_RESTART))
    sb_caller_write(notice, address, &(uint64_t){flags | SA_RESTART}, sizeof flags);
  return SB_CONTINUE;
}

/* Priorities and limits are for a process to set on itself. */
static long adjust(pid_t caller, pid_t target) {
  return is_own(caller, target) ? SB_CONTINUE : sb_kin(target) == SB_STRANGER ? -ESRCH : -EPERM;
}

/* Another thread's is read and set here, and so never while sb_reply_with has narrowed it. */
static long use_affinity(const SbNotice *notice) {
  const __u64 *given = notice->call.data.args;
  char mask[1024];
  size_t size = sb_min((unsigned)given[1], sizeof mask);
  int number = notice->call.data.nr;
  if (number == SYS_sched_setaffinity) {
    long refusal = adjust((pid_t)notice->call.pid, (pid_t)given[0]);
    if (refusal != SB_CONTINUE) return refusal;
    if (sb_caller_read(notice, given[2], mask, size)) return -EFAULT;
  }
  long filled = syscall(number, (pid_t)given[0], size, mask);
  if (filled <= 0) return filled < 0 ? -errno : 0;
  return sb_caller_write(notice, given[2], mask, (size_t)filled) ? -EFAULT : filled;
}

bool sb_take_process_call(const SbNotice *notice, long *outcome) {
  const __u64 *given = notice->call.data.args;
  pid_t caller = (pid_t)notice->call.pid, first = (pid_t)given[0];
  int second = (int)given[1];
  siginfo_t details;
  switch (notice->call.data.nr) {
#ifdef SYS_fork
  case SYS_fork:
  case SYS_vfork:
#endif
  case SYS_clone: /* it comes by so that nothing can multiply while we end it, or after */
    return *outcome = SB_CONTINUE, true;
  case SYS_rt_sigaction:
    return *outcome = restart_after_children(notice), true;
  case SYS_process_vm_readv: /* which could read a hidden program before sb_let_exec ends it */
    return *outcome = sb_view_may_hide_programs ? -ENOSYS : SB_CONTINUE, true;
  case SYS_kill:
    if (first == 0 || is_own(caller, first)) return *outcome = SB_CONTINUE, true;
    if (first > 0) return *outcome = signal_process(first, second, NULL), true;
    return *outcome = first == INT_MIN ? -ESRCH : signal_group(caller, -first, second), true;
  case SYS_tkill:
    if (is_own(caller, first)) return *outcome = SB_CONTINUE, true;
    return *outcome = signal_thread(caller, sb_process_of(first), first, second), true;
  case SYS_tgkill:
    return *outcome = signal_thread(caller, first, second, (int)given[2]), true;
  case SYS_rt_sigqueueinfo:
    *outcome = is_own(caller, first) ? SB_CONTINUE
                                     : sb_caller_read(notice, given[2], &details, sizeof details);
    if (*outcome == 0) *outcome = signal_process(first, details.si_signo = second, &details);
    return true;
  case SYS_sched_getaffinity:
  case SYS_sched_setaffinity:
    return *outcome = use_affinity(notice), true;
  case SYS_rt_tgsigqueueinfo:
  case SYS_prlimit64:
  case SYS_sched_setattr:
  case SYS_sched_setparam:
  case SYS_sched_setscheduler:
    return *outcome = adjust(caller, first), true;
  case SYS_setpriority:
  case SYS_ioprio_set:
    return *outcome = second ? adjust(caller, second) : SB_CONTINUE, true;
  case SYS_fcntl: /* F_SETOWN */
    return *outcome = (int)given[2] ? adjust(caller, (pid_t)given[2]) : SB_CONTINUE, true;
  default:
    return false;
  }
}
