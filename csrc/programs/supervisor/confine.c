/* Starts the guest under Landlock and seccomp. It is our child because Yama lets a process read
   only its descendants' memory. */
#include "programs/supervisor/confine.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/fs.h>
#include <linux/landlock.h>
#include <linux/sockios.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/system.h"
#include "programs/supervisor/inet.h"

enum { TABLE = SB_CONTROL_FD + 1, PROGRAM }; /* descriptors: the view, and the usual filter */
enum { OLDEST_ABI = 2 };

pid_t sb_confined;
static SbInet network;

static long need(long result, const char *action, const char *subject) {
  if (result >= 0) return result;
  dprintf(STDERR_FILENO, "cannot %s %s: %s\n", action, subject, strerror(errno));
  _exit(1);
}

static struct iovec map(int file) {
  off_t size = lseek(file, 0, SEEK_END);
  void *bytes = mmap(NULL, (size_t)size, PROT_READ, MAP_PRIVATE, file, 0);
  return bytes == MAP_FAILED ? (struct iovec){0} : (struct iovec){bytes, (size_t)size};
}

/* Root keeps its number, and so its own files, but none of its powers. */
static void drop_capabilities(void) {
  for (int capability = 0; prctl(PR_CAPBSET_DROP, capability) == 0; capability++) {
  }
  struct __user_cap_data_struct none[2] = {{0}};
  need(
      syscall(SYS_capset, &(struct __user_cap_header_struct){_LINUX_CAPABILITY_VERSION_3, 0}, none),
      "drop", "capabilities");
  need(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "drop", "privileges");
}

static void allow(int ruleset, const char *path, uint64_t rights) {
  SB_AUTO(sb_close) int file = (int)need(open(path, O_PATH | O_CLOEXEC), "show", path);
  struct landlock_path_beneath_attr rule = {rights, file};
  need(syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0), "show", path);
}

/* All that the kernel need allow is to run what is in view, and to open a new terminal's other end.
   What a later ABI adds is a second lock on what the supervisor already holds. */
static void restrict_self(long abi, struct iovec table) {
  enum { RIGHTS_OF_2 = (1 << 14) - 1, TRUNCATE = 1 << 14, SOCKETS_AND_SIGNALS = 3, TCP = 3 };
  uint64_t handled[] = {RIGHTS_OF_2 | (abi >= 3 ? TRUNCATE : 0), abi >= 4 ? TCP : 0,
                        abi >= 6 ? SOCKETS_AND_SIGNALS : 0};
  int ruleset = (int)need(syscall(SYS_landlock_create_ruleset, handled, sizeof handled, 0), "use",
                          "Landlock");
  const char *at = table.iov_base, *end = at + table.iov_len;
  for (SbRecord record; sb_record_next(&at, end, &record);) {
    uint64_t reads = LANDLOCK_ACCESS_FS_READ_FILE;
    if (strcmp(record.target, "/dev/pts") == 0)
      allow(ruleset, record.text, reads | LANDLOCK_ACCESS_FS_WRITE_FILE);
    else if (strchr((char[]){SB_SHOW, SB_SHOW_WRITABLE, SB_SHOW_OWN, 0}, record.letter) &&
             strcmp(record.target, "/proc") != 0)
      allow(ruleset, record.text, reads | LANDLOCK_ACCESS_FS_EXECUTE);
  }
  need(syscall(SYS_landlock_restrict_self, ruleset, 0), "use", "Landlock");
}

static _Noreturn void become_guest(long abi, struct iovec table, int door, char **program) {
  char number[16];
  snprintf(number, sizeof number, "%d", door);
  need(setenv(SB_SUPERVISOR_VARIABLE, number, 1) | setenv(SB_CONFINED_VARIABLE, "1", 1) |
           fcntl(door, F_SETFD, 0) | setsid() | prctl(PR_SET_CHILD_SUBREAPER, 1) |
           prctl(PR_SET_PDEATHSIG, SIGKILL),
       "start", *program);
  restrict_self(abi, table);
  struct iovec code = map(PROGRAM);
  struct sock_fprog filter = {(unsigned short)(code.iov_len / sizeof *filter.filter),
                              code.iov_base};
  need(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), "use", "seccomp");
  need(execv(*program, program), "start", *program);
  _exit(1);
}

/* If we could not read a caller's memory, each of its calls would fail. */
static void check_tracing(void) {
  char scope = '0';
  SB_AUTO(sb_close) int yama = open("/proc/sys/kernel/yama/ptrace_scope", O_RDONLY | O_CLOEXEC);
  if (yama >= 0 && read(yama, &scope, 1) == 1 && scope > '1')
    need((errno = EPERM, -1), "supervise with", "kernel.yama.ptrace_scope above 1");
  /* No process has the number 0, so all but a filter's refusal is ESRCH. */
  if (ptrace(PTRACE_SEIZE, 0, 0, 0) != 0 && errno != ESRCH) need(-1, "use", "ptrace");
  need(access("/proc/thread-self/children", R_OK), "read", "/proc/thread-self/children");
#if !defined __x86_64__ && !defined __aarch64__
  need((errno = ENOSYS, -1), "supervise", "on this processor");
#endif
}

void sb_confine(const char *directory, char **arguments) {
  long abi = need(syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION),
                  "use", "Landlock");
  abi = (long)sb_min((size_t)abi, strtoul(arguments[0], NULL, 10));
  if (abi < OLDEST_ABI) need((errno = EOPNOTSUPP, -1), "use", "Landlock before Linux 5.19");
  const char *number = getenv(SB_SUPERVISOR_VARIABLE);
  int door[2], lifeline = number ? (int)strtol(number, NULL, 10) : -1;
  network = strcmp(arguments[1], "host") == 0 ? SB_INET_HOST : SB_INET_SHARED;
  struct iovec table = map(TABLE);
  drop_capabilities();
  check_tracing();
  need(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, door) |
           fcntl(lifeline, F_SETFD, FD_CLOEXEC) | prctl(PR_SET_CHILD_SUBREAPER, 1),
       "start", "the supervisor");
  sb_confined = (pid_t)need(fork(), "start", "the guest");
  if (!sb_confined) become_guest(abi, table, door[1], arguments + 2);

  need(dup2(lifeline, STDIN_FILENO) | dup2(door[0], STDOUT_FILENO), "start", "the supervisor");
  sb_close_from(STDERR_FILENO + 1);
  struct rlimit files;
  if (getrlimit(RLIMIT_NOFILE, &files) == 0)
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
  need(chdir(directory), "enter", directory);
  const char *failed = sb_view_add(table.iov_base, table.iov_len);
  if (failed) need(-1, "show", failed);
  munmap(table.iov_base, table.iov_len);
}

bool sb_confine_obey(void) {
  int passed[2];
  if (sb_receive_fds(STDIN_FILENO, &(char){0}, 1, passed, SB_COUNT(passed)) != 1) return false;
  struct iovec orders = map(passed[0]);
  const char *failed = orders.iov_base ? sb_view_add(orders.iov_base, orders.iov_len) : "a path";
  if (!failed)
    sb_write_all(passed[1], "ok", 2);
  else if (errno == ESTALE)
    dprintf(passed[1], "%s has been moved or replaced; put it back, or restart the sandbox",
            failed);
  else
    dprintf(passed[1], "cannot cover %s: %s", failed,
            errno == EOPNOTSUPP ? "its file system ignores the case of names" : strerror(errno));
  munmap(orders.iov_base, orders.iov_len);
  sb_close(&passed[0]);
  sb_close(&passed[1]);
  return true;
}

#define IOCTL_TYPE(type) 1, 0xFF00, (type) << 8

static const SbRule confining[] = {
    /* Processes. */
    {SYS_clone, ASK, 0, CLONE_THREAD, 0},
#ifdef SYS_fork
    {SYS_fork, ASK, ALWAYS},
    {SYS_vfork, ASK, ALWAYS},
#endif
    {SYS_rt_sigaction, ASK, IS(0, SIGCHLD)},
    {SYS_process_vm_readv, ASK, ALWAYS},
    {SYS_kill, ASK, ALWAYS},
    {SYS_tkill, ASK, ALWAYS},
    {SYS_tgkill, ASK, ALWAYS},
    {SYS_rt_sigqueueinfo, ASK, ALWAYS},
    {SYS_rt_tgsigqueueinfo, ASK, ALWAYS},
    {SYS_pidfd_send_signal, FAIL(ENOSYS), ALWAYS},
#define UNLESS_ON_ITSELF(number)                                                                   \
  {number, ALLOW, IS(0, 0)}, { number, ASK, ALWAYS }
    UNLESS_ON_ITSELF(SYS_prlimit64),
    UNLESS_ON_ITSELF(SYS_sched_getaffinity),
    UNLESS_ON_ITSELF(SYS_sched_setaffinity),
    UNLESS_ON_ITSELF(SYS_sched_setattr),
    UNLESS_ON_ITSELF(SYS_sched_setparam),
    UNLESS_ON_ITSELF(SYS_sched_setscheduler),
    {SYS_setpriority, ASK, IS(0, PRIO_PROCESS)},
    {SYS_setpriority, FAIL(EPERM), ALWAYS},
    {SYS_ioprio_set, ASK, IS(0, 1)}, /* IOPRIO_WHO_PROCESS */
    {SYS_ioprio_set, FAIL(EPERM), ALWAYS},
    /* These have the kernel send signals. A lease would also hold up our own open. */
    {SYS_fcntl, ASK, IS(1, F_SETOWN)},
    {SYS_fcntl, FAIL(EPERM), IS(1, F_SETOWN_EX)},
    {SYS_fcntl, FAIL(EINVAL), IS(1, F_SETLEASE)},
    {SYS_fcntl, FAIL(EINVAL), IS(1, F_SETLEASE + 16)}, /* F_SETDELEG, a newer kind */
    {SYS_ioctl, FAIL(EPERM), IS(1, FIOSETOWN)},
    {SYS_ioctl, FAIL(EPERM), IS(1, SIOCSPGRP)},
    /* We could no longer read its calls. */
    {SYS_prctl, FAIL(0), IS(0, PR_SET_DUMPABLE)},
    /* A descriptor for reading is enough for a file system's own ways to change a file. */
    {SYS_ioctl, ALLOW, IS(1, FICLONE)},
    {SYS_ioctl, ALLOW, IS(1, FICLONERANGE)},
    {SYS_ioctl, ALLOW, IS(1, (unsigned)FS_IOC_GETFLAGS)},
    {SYS_ioctl, FAIL(ENOTTY), IOCTL_TYPE('f')},
    {SYS_ioctl, FAIL(ENOTTY), IOCTL_TYPE('v')},
    {SYS_ioctl, FAIL(ENOTTY), IOCTL_TYPE('X')},
    {SYS_ioctl, FAIL(ENOTTY), IOCTL_TYPE('r')},  /* FAT */
    {SYS_ioctl, FAIL(ENOTTY), IOCTL_TYPE(0x83)}, /* ZFS */
    {SYS_ioctl, FAIL(ENOTTY), IOCTL_TYPE(0x94)}, /* Btrfs */
    {SYS_ioctl, FAIL(ENOTTY), IOCTL_TYPE(0xBC)}, /* bcachefs */
    {SYS_ioctl, FAIL(ENOTTY), IOCTL_TYPE(0xCF)}, /* SMB */
    {SYS_ioctl, FAIL(ENOTTY), IOCTL_TYPE(0xF5)}, /* F2FS */
    {SYS_name_to_handle_at, FAIL(EOPNOTSUPP), ALWAYS},
    /* Sockets. */
    {SYS_socket, ASK, ALWAYS},
    {SYS_socketpair, ALLOW, 1, 0xF, SOCK_STREAM},
    {SYS_socketpair, ASK, ALWAYS},
    /* inet.c asks for bind and connect. */
    {SYS_getsockname, ASK, ALWAYS},
    {SYS_shmget, ASK, ALWAYS},
    {SYS_shmat, ASK, ALWAYS},
    {SYS_shmctl, ASK, ALWAYS},
/* Their names are the whole machine's. */
#define ABSENT(name)                                                                               \
  { SYS_##name, FAIL(ENOSYS), ALWAYS }
    ABSENT(semget),
    ABSENT(semop),
    ABSENT(semtimedop),
    ABSENT(semctl),
    ABSENT(msgget),
    ABSENT(msgsnd),
    ABSENT(msgrcv),
    ABSENT(msgctl),
    ABSENT(mq_open),
    ABSENT(mq_unlink),
};

void sb_confine_rules(SbRules *rules) {
  sb_inet_rules(rules, network);
  sb_rules_add(rules, confining, SB_COUNT(confining));
}
