/* sandbox-guest: serves a host on its standard input and output, and with --kept as its last
   argument any more that its keeper sends. In bubblewrap it is PID 1. */
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "common/control.h"
#include "programs/guest/activity.h"
#include "programs/guest/egress.h"
#include "programs/guest/limits.h"
#include "programs/guest/operations.h"
#include "programs/guest/resolve.h"
#include "programs/guest/runner.h"
#include "programs/guest/session.h"
#include "programs/guest/supervision.h"
#include "programs/guest/visit.h"

static const struct {
  const char *name;
  void (*run)(SbRequest *request);
} operations[] = {
    {"execute", sb_op_execute},     {"delete", sb_op_delete},
    {"edit", sb_op_edit},           {"ls", sb_op_ls},
    {"read", sb_op_read},           {"read_page", sb_op_read_page},
    {"stat", sb_op_stat},           {"write", sb_op_write},
    {"save", sb_op_save},           {"search", sb_op_search},
    {"job_start", sb_op_job_start}, {"job_list", sb_op_job_list},
    {"job_read", sb_op_job_read},   {"job_write", sb_op_job_write},
    {"job_wait", sb_op_job_wait},   {"job_resize", sb_op_job_resize},
    {"connect", sb_op_connect},     {"tree", sb_op_tree},
};

static void operate(SbRequest *request) {
  const char *name = sb_request_string(request, NULL);
  for (size_t i = 0; i < SB_COUNT(operations); i++) {
    if (strcmp(name, operations[i].name) != 0) continue;
    void (*run)(SbRequest *) = operations[i].run;
    bool stores = run == sb_op_write || run == sb_op_edit || run == sb_op_save;
    if (!stores || sb_limits_admit(request)) run(request);
    return;
  }
  sb_request_fail(request, "unsupported", "this guest has no operation \"%s\"", name);
}

static _Noreturn void serve_keeper(void) {
  char order;
  for (int host; sb_receive_fds(SB_CONTROL_FD, &order, 1, &host, 1) > 0;) {
    double idle = sb_activity_idle();
    if (order == SB_ASK_IDLE)
      sb_write_all(SB_CONTROL_FD, &idle, sizeof idle);
    else if (host >= 0 && !sb_session_start((SbSessionOptions){host, host, .operate = operate}))
      close(host);
  }
  _exit(0);
}

int main(int argc, char **argv) {
  /* Commands run as the same user: keep them out of this process's memory and descriptors, and let
     a stray `pkill` pass it by. With no namespaces the supervisor sees to that, and has to read us.
   */
  if (!getenv(SB_CONFINED_VARIABLE)) prctl(PR_SET_DUMPABLE, 0);
#ifdef M_ARENA_MAX
  /* Threads come and go, and would each leave freed memory in one of eight arenas a processor. */
  mallopt(M_ARENA_MAX, 1);
#endif
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, NULL);
  if (argc > 1 && strcmp(argv[1], SB_RUNNER_FLAG) == 0) sb_runner_main();
  if (argc == 4 && strcmp(argv[1], "--tree") == 0) sb_tree_main(argv[2], argv[3]);
  if (argc > 1 && strcmp(argv[1], SB_VISIT_FLAG) == 0) _exit(sb_visit(argc, argv, operate));

  bool kept = strcmp(argv[argc - 1], SB_KEPT_FLAG) == 0;
  int first_free = kept ? SB_CONTROL_FD + 1 : SB_CONTROL_FD;
  if (!sb_egress_open() || !sb_supervision_accept() || !sb_limits_adopt(first_free)) return 1;
  if (kept) fcntl(SB_CONTROL_FD, F_SETFD, FD_CLOEXEC);
  bool has_root = argc > 2 && strcmp(argv[1], SB_ROOT_FLAG) == 0; /* and then runs no command */
  if (has_root && !sb_confine(argv[2])) {
    perror(argv[2]);
    return 1;
  }
  signal(SIGCHLD, SIG_IGN); /* the kernel then reaps runners and orphans */
  /* By copies, so that the end of this session does not free the numbers 0 and 1. */
  int input = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0),
      output = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
  SbSessionOptions first = {input, output, operate, .is_only = !kept};
  if (!has_root) first.after_greeting = sb_runner_fork_first;
  if (!sb_session_start(first)) return 1;
  if (kept) serve_keeper();
  for (;;)
    pause();
}
