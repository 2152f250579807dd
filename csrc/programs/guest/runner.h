/* A runner is a process that runs one command at a time and adopts its orphans, so "the command's
   whole tree" is exactly what lies below it, setsid or not. It also keeps the timeout, which thus
   holds while the host is paused. It takes jobs on a socket, whose end cancels the current one.
   Before the first comes one byte, with the files by which a command joins its cgroups. */
#ifndef SB_RUNNER_H
#define SB_RUNNER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define SB_RUNNER_FLAG "--run"

enum { SB_RUNNER_PATIENCE = 4 }; /* the seconds for which the guest waits for one that is late */
enum { SB_COMMAND_INPUT, SB_COMMAND_OUTPUT, SB_COMMAND_ERRORS, SB_COMMAND_SCRIPT, SB_COMMAND_FDS };

/* Sent with the descriptors, and followed by `size` bytes of strings that each end in a NUL: the
   directory, the arguments, an empty one, and the environment. */
typedef struct {
  double deadline;
  size_t size;
  int64_t largest_file; /* 0 for no limit */
  bool watched;         /* stay above what is left, so that the warden knows whose it is */
  bool background; /* report the start too, and afterwards end what is left when the socket ends */
  bool terminal;   /* the input is to be the controlling terminal */
  bool is_spare;   /* only start a shell like this one (spare.h), to wait until the deadline */
  bool may_use_spare; /* the input and the output are those that the spare was given */
} SbCommandHeader;

/* As the runner has received it. */
typedef struct {
  SbCommandHeader header;
  int fds[SB_COMMAND_FDS];
  char *directory; /* the start of all the strings */
  char **arguments, **environment;
} SbCommand;

typedef enum {
  SB_EXITED,
  SB_TIMED_OUT,
  SB_CANCELLED,
  SB_BAD_DIRECTORY,
  SB_BAD_PROGRAM,
  SB_RUNNING,
  SB_EXITED_ALONE, /* for the host only: SB_EXITED, with processes left running */
} SbEnding;

typedef struct {
  SbEnding ending;
  int value;    /* the exit code, or an errno value */
  int reusable; /* nothing was left running, and the runner awaits another command */
} SbReport;

_Noreturn void sb_runner_main(void);

/* The guest's handle on one. */
typedef struct {
  int socket; /* -1 for none */
  pid_t pid;
  long era; /* in which it was given its command; see runner_pool.c */
} SbRunner;

/* The descriptors of a command that has no input and one output. Each is -1 for none. */
typedef struct {
  int null, reader, writer;
} SbStreams;

/* Makes the first idle runner, by a fork, which is sooner ready than a new program. Only for a
   guest that has no thread yet, and has been told nothing. */
void sb_runner_fork_first(void);

/* Gives a command to `runner` or, if that is none, to an idle or a new one. The script may be -1,
   and so may the errors, which then join the output. False with errno. */
bool sb_runner_start(SbRunner *runner, SbCommandHeader header, const char *strings, const int *fds);

/* Has the idle runner start a spare, if nothing else runs in the sandbox. */
void sb_runner_order_spare(SbCommandHeader header, const char *strings);

/* Takes the idle runner if it was given a spare, with the streams that the command must use. */
bool sb_runner_take_spare(SbRunner *runner, SbStreams *streams);

/* Kills a runner that does not answer, as when its command has stopped it, and all below it. */
SbReport sb_runner_abort(const SbRunner *runner, double deadline);

/* Keeps a reusable runner for the next command. */
void sb_runner_recycle(SbRunner *runner);

#endif
