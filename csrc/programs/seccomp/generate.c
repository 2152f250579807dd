/* Prints the sandbox's seccomp program as C, in two forms. It runs at build time, so opening a
   sandbox neither compiles a filter nor needs libseccomp. */
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "common/system.h"

/* Kernel surface that ordinary work does not need. */
static const char forbidden[][20] = {
    "acct",          "add_key",         "bpf",           "chroot",       "clock_adjtime",
    "clock_settime", "delete_module",   "fanotify_init", "finit_module", "fsconfig",
    "fsmount",       "fsopen",          "fspick",        "init_module",  "ioperm",
    "iopl",          "kexec_file_load", "kexec_load",    "keyctl",       "lookup_dcookie",
    "modify_ldt",    "mount",           "mount_setattr", "move_mount",   "open_by_handle_at",
    "open_tree",     "perf_event_open", "pivot_root",    "quotactl",     "quotactl_fd",
    "reboot",        "request_key",     "setns",         "settimeofday", "swapoff",
    "swapon",        "syslog",          "umount2",       "uselib",       "userfaultfd"};

/* A filter cannot see these calls' arguments. "No such call" makes programs use the older ones. */
static const char opaque[][20] = {"clone3", "openat2", "io_uring_setup", "io_uring_enter",
                                  "io_uring_register"};

/* Calls from fchmodat2 (Linux 6.6) on are not judged here, so they too are "no such call". */
enum { FIRST_UNJUDGED = 452, LAST_UNJUDGED = 511 };
static const struct sock_filter unjudged[] = {
    BPF_STMT(BPF_LD | BPF_ABS, offsetof(struct seccomp_data, nr)),
    BPF_JUMP(BPF_JMP | BPF_JGE, FIRST_UNJUDGED, 0, 2),
    BPF_JUMP(BPF_JMP | BPF_JGT, LAST_UNJUDGED, 1, 0),
    BPF_STMT(BPF_RET, SCMP_ACT_ERRNO(ENOSYS)),
};

/* A setuid file left in the workspace would run as the host's user. */
static const struct {
  const char *name;
  int flags, mode; /* argument numbers; `flags` is -1 if the mode always counts */
} mode_setters[] = {{"chmod", -1, 1}, {"fchmod", -1, 1},  {"fchmodat", -1, 2}, {"creat", -1, 1},
                    {"mknod", -1, 1}, {"mknodat", -1, 2}, {"open", 1, 2},      {"openat", 2, 3}};

static void check(int result) {
  if (result >= 0) return;
  fprintf(stderr, "libseccomp failed with error %d\n", -result);
  exit(1);
}

static void refuse(scmp_filter_ctx filter, const char *name, int error, unsigned count,
                   const struct scmp_arg_cmp *conditions) {
  int number = seccomp_syscall_resolve_name(name);
  if (number >= 0) /* else this architecture lacks it */
    check(seccomp_rule_add_array(filter, SCMP_ACT_ERRNO(error), number, count, conditions));
}

static struct scmp_arg_cmp has_bits(int argument, unsigned bits) {
  return SCMP_CMP(argument, SCMP_CMP_MASKED_EQ, bits, bits);
}

/* The kernel ignores the upper half of an int argument, so the filter must as well. */
static struct scmp_arg_cmp equals_int(int argument, unsigned value) {
  return SCMP_CMP(argument, SCMP_CMP_MASKED_EQ, UINT32_MAX, value);
}

static void refuse_if(scmp_filter_ctx filter, const char *name, int error,
                      struct scmp_arg_cmp condition) {
  refuse(filter, name, error, 1, &condition);
}

/* A directory may be setgid, but only a supervisor can tell one. Its filter then takes the call. */
static void refuse_mode(scmp_filter_ctx filter, unsigned bit, bool leaves_chmod) {
  for (size_t i = 0; i < SB_COUNT(mode_setters); i++) {
    const char *name = mode_setters[i].name;
    int flags = mode_setters[i].flags;
    struct scmp_arg_cmp mode = has_bits(mode_setters[i].mode, bit);
    int number = seccomp_syscall_resolve_name(name);
    if (leaves_chmod && strstr(name, "chmod")) {
      struct scmp_arg_cmp alone = SCMP_CMP(mode.arg, SCMP_CMP_MASKED_EQ, S_ISUID | bit, bit);
      if (number >= 0) check(seccomp_rule_add_array(filter, SCMP_ACT_NOTIFY, number, 1, &alone));
      continue;
    }
    if (flags < 0) {
      refuse_if(filter, name, EPERM, mode);
      continue;
    }
    refuse(filter, name, EPERM, 2, (struct scmp_arg_cmp[]){has_bits(flags, O_CREAT), mode});
    refuse(filter, name, EPERM, 2, (struct scmp_arg_cmp[]){has_bits(flags, O_TMPFILE), mode});
  }
}

/* Some other families, such as AF_VSOCK, reach past a network namespace. */
static void refuse_rare_sockets(scmp_filter_ctx filter, const char *name) {
  for (unsigned family = AF_INET + 1; family < AF_NETLINK; family++)
    if (family != AF_INET6)
      refuse_if(filter, name, EAFNOSUPPORT, SCMP_CMP(0, SCMP_CMP_EQ, family, 0));
  refuse_if(filter, name, EAFNOSUPPORT, SCMP_CMP(0, SCMP_CMP_GT, AF_NETLINK, 0));
}

static void print(const char *name, bool is_supervised) {
  scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
  FILE *program = tmpfile();
  if (!filter || !program) check(-ENOMEM);
  check(seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS));
  /* A tree, because the kernel runs the program for every call's number as it installs it. */
  check(seccomp_attr_set(filter, SCMP_FLTATR_CTL_OPTIMIZE, 2));
  for (size_t i = 0; i < SB_COUNT(forbidden); i++)
    refuse(filter, forbidden[i], EPERM, 0, NULL);
  for (size_t i = 0; i < SB_COUNT(opaque); i++)
    refuse(filter, opaque[i], ENOSYS, 0, NULL);
  /* Every other namespace needs capabilities, which only a new user namespace could give. */
  refuse_if(filter, "clone", EPERM, has_bits(0, CLONE_NEWUSER));
  refuse_if(filter, "unshare", EPERM, has_bits(0, CLONE_NEWUSER));
  refuse_if(filter, "ioctl", EPERM, equals_int(1, TIOCSTI));
  refuse_if(filter, "ioctl", EPERM, equals_int(1, TIOCLINUX));
  refuse_mode(filter, S_ISUID, false);
  refuse_mode(filter, S_ISGID, is_supervised);
  refuse_rare_sockets(filter, "socket");
  refuse_rare_sockets(filter, "socketpair");

  if (fwrite(unjudged, sizeof unjudged, 1, program) != 1 || fflush(program)) check(-EIO);
  check(seccomp_export_bpf(filter, fileno(program)));
  seccomp_release(filter);
  check(fseek(program, 0, SEEK_SET));
  printf("static const unsigned char %s[] = {", name);
  for (int byte; (byte = fgetc(program)) != EOF;)
    printf("%d,", byte);
  puts("};");
  check(fclose(program));
}

int main(void) {
  check(seccomp_api_set(5)); /* whatever the kernel that builds this can do */
  print("strict", false);
  print("supervised", true);
  return fflush(stdout) != 0;
}
