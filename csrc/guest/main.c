/* sandbox-guest: serves one host on its standard input and output. In bubblewrap it is PID 1. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "guest/operations.h"
#include "guest/resolve.h"
#include "guest/runner.h"
#include "guest/session.h"

static const struct {
  const char *name;
  void (*run)(SbRequest *request);
} operations[] = {
    {"execute", sb_op_execute}, {"delete", sb_op_delete}, {"edit", sb_op_edit},
    {"ls", sb_op_ls},           {"read", sb_op_read},     {"read_page", sb_op_read_page},
    {"stat", sb_op_stat},       {"write", sb_op_write},   {"save", sb_op_save},
    {"search", sb_op_search},
};

static void operate(SbRequest *request) {
  const char *name = sb_request_string(request, NULL);
  for (size_t i = 0; i < SB_COUNT(operations); i++) {
    if (strcmp(name, operations[i].name) != 0) continue;
    operations[i].run(request);
    return;
  }
  sb_request_fail(request, "unsupported", "this guest has no operation \"%s\"", name);
}

int main(int argc, char **argv) {
  /* Commands run as the same user: keep them out of this process's memory and descriptors, and let
     a stray `pkill` pass it by. */
  prctl(PR_SET_DUMPABLE, 0);
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, NULL);
  if (argc > 1 && strcmp(argv[1], SB_RUNNER_FLAG) == 0) sb_runner_main();

  sb_close_from(STDERR_FILENO + 1);
  if (argc > 2 && strcmp(argv[1], SB_ROOT_FLAG) == 0 && !sb_confine(argv[2])) {
    perror(argv[2]);
    return 1;
  }
  signal(SIGCHLD, SIG_IGN); /* the kernel then reaps runners and orphans */
  sb_session_serve(STDIN_FILENO, STDOUT_FILENO, operate);
}
