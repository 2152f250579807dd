/* execute(strings, milliseconds or -1, script, has_input), then stdin -> output, (ending, code).
   `strings` is as in runner.h, and a `script` that is not empty becomes descriptor 3. */
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "common/frame.h"
#include "common/process_tree.h"
#include "guest/operations.h"
#include "guest/runner.h"

enum { INPUT_CHUNK = 64 * 1024, FLOOD = 256 * 1024, LARGE_PIPE = 512 * 1024, NAP_NS = 100000 };
enum { RUNNER_PATIENCE = 4, KILLED = 128 + SIGKILL };

typedef struct {
  SbRequest *request;
  SbJobHeader job;
  const char *strings;
  int theirs[SB_JOB_FDS];
  int input, output; /* our ends of the pipes */
  SbBuffer unwritten;
  size_t forwarded;
  int relay[2];
  SbRunner runner;
} Command;

static void close_all_but_output(Command *command) {
  for (size_t i = 0; i < SB_JOB_FDS; i++)
    sb_close(&command->theirs[i]);
  sb_close(&command->input);
  sb_close(&command->relay[0]);
  sb_close(&command->relay[1]);
  sb_close(&command->runner.socket);
  sb_buffer_free(&command->unwritten);
}

static bool open_pipe(int *reader, int *writer) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return false;
  *reader = ends[0];
  *writer = ends[1];
  return true;
}

static bool open_descriptors(Command *command, const char *script, size_t size, bool has_input) {
  int *theirs = command->theirs;
  if (!open_pipe(&command->output, &theirs[SB_JOB_OUTPUT])) return false;
  fcntl(command->output, F_SETFL, O_NONBLOCK);
  if (size > 0) {
    theirs[SB_JOB_SCRIPT] = memfd_create("script", MFD_CLOEXEC);
    if (theirs[SB_JOB_SCRIPT] < 0 || !sb_write_all(theirs[SB_JOB_SCRIPT], script, size))
      return false;
  }
  if (!has_input) return (theirs[SB_JOB_INPUT] = open("/dev/null", O_RDONLY | O_CLOEXEC)) >= 0;
  return open_pipe(&theirs[SB_JOB_INPUT], &command->input) &&
         fcntl(command->input, F_SETFL, O_NONBLOCK) == 0;
}

static void feed_input(Command *command) {
  SbBuffer *unwritten = &command->unwritten;
  if (sb_buffer_size(unwritten) == 0) {
    char *room = sb_buffer_reserve(unwritten, INPUT_CHUNK);
    if (room) unwritten->end += sb_request_read(command->request, room, INPUT_CHUNK);
  }
  ssize_t size = write(command->input, sb_buffer_bytes(unwritten), sb_buffer_size(unwritten));
  if (size > 0) sb_buffer_consume(unwritten, (size_t)size);
  if (size == 0) sb_close(&command->input);
}

/* Returns how much was passed on, at most `limit`. */
static size_t forward_output(Command *command, size_t limit) {
  char bytes[SB_FRAME_MAX];
  ssize_t size = read(command->output, bytes, sb_min(limit, sizeof bytes));
  if (size <= 0) return 0;
  return sb_request_send(command->request, bytes, (size_t)size) ? (size_t)size : 0;
}

/* Passes pages on without copying them. They go by way of a pipe of our own, because a frame's size
   comes before its bytes, and the command's pipe must not stay locked while the host is slow. */
static size_t relay_output(Command *command, size_t limit) {
  ssize_t size = splice(command->output, NULL, command->relay[1], NULL, limit, SPLICE_F_NONBLOCK);
  if (size <= 0) return 0;
  sb_request_send_piped(command->request, command->relay[0], (size_t)size);
  return (size_t)size;
}

/* A flood comes in writes of a few KiB, and a frame for each would be most of its cost. So it gets
   large pipes (which count against an allowance for the user) and a moment to fill them. */
static void forward_in_bulk(Command *command, size_t credit) {
  size_t limit = sb_min(credit, SB_FRAME_MAX);
  if (command->relay[0] >= 0) {
    if (relay_output(command, limit) < limit) nanosleep(&(struct timespec){0, NAP_NS}, NULL);
    return;
  }
  command->forwarded += forward_output(command, limit);
  if (command->forwarded < FLOOD || pipe2(command->relay, O_CLOEXEC) != 0) return;
  fcntl(command->output, F_SETPIPE_SZ, LARGE_PIPE);
  fcntl(command->relay[0], F_SETPIPE_SZ, SB_FRAME_MAX);
}

/* Moves input and output until the runner has something to say, or is too long about it. */
static bool pump(Command *command) {
  double give_up = command->job.deadline + RUNNER_PATIENCE;
  for (bool cancelling = false;;) {
    SbReadiness now = sb_request_readiness(command->request);
    if (now.cancelled && !cancelling) {
      cancelling = true;
      shutdown(command->runner.socket, SHUT_WR);
      give_up = sb_now() + RUNNER_PATIENCE;
    }
    bool has_input = now.can_read || sb_buffer_size(&command->unwritten) > 0;
    struct pollfd watched[] = {{command->runner.socket, POLLIN, 0},
                               {now.credit > 0 ? command->output : -1, POLLIN, 0},
                               {has_input ? command->input : -1, POLLOUT, 0},
                               {now.bell, POLLIN, 0}};
    poll(watched, SB_COUNT(watched), sb_poll_timeout(give_up));
    if (watched[0].revents) return true;
    if (sb_now() >= give_up) return false;
    eventfd_t rings;
    if (watched[3].revents) eventfd_read(now.bell, &rings);
    if (watched[1].revents) forward_in_bulk(command, now.credit);
    if (watched[2].revents) feed_input(command);
  }
}

static SbReport run(Command *command) {
  SbRunner *runner = &command->runner;
  for (int attempt = 0; attempt < 2; attempt++) {
    if (!sb_runner_start(runner, command->job, command->strings, command->theirs))
      return (SbReport){.ending = SB_BAD_PROGRAM, .value = errno};
    if (!pump(command)) { /* the command has stopped its runner */
      sb_signal_descendants(runner->pid, SIGKILL);
      kill(runner->pid, SIGKILL);
      return (SbReport){.ending = sb_now() < command->job.deadline ? SB_CANCELLED : SB_TIMED_OUT};
    }
    SbReport report;
    ssize_t size = read(runner->socket, &report, sizeof report);
    if (size == sizeof report) return report;
    /* A reset means that the job was never read: an idle runner was dying as it was sent. */
    if (size >= 0 || errno != ECONNRESET) break;
    sb_close(&runner->socket);
  }
  return (SbReport){.ending = SB_EXITED, .value = KILLED};
}

static void answer(Command *command, SbReport report) {
  SbRequest *request = command->request;
  const char *directory = command->strings, *program = strchr(directory, '\0') + 1;
  if (report.ending == SB_BAD_DIRECTORY)
    sb_request_fail_errno(request, report.value, "run a command in", directory);
  if (report.ending == SB_BAD_PROGRAM)
    sb_request_fail_errno(request, report.value, "start the shell", program);
  /* Only what is in the pipe now: a background process may write for ever. */
  int left = 0;
  ioctl(command->output, FIONREAD, &left);
  for (size_t sent = 1; left > 0 && sent > 0; left -= (int)sent)
    sent = forward_output(command, (size_t)left);
  sb_request_reply(request, "ii", (int64_t)report.ending, (int64_t)report.value);
}

/* A server left in the background would die of SIGPIPE, or block, if nobody read its output. */
static void discard_until_closed(int output) {
  char bytes[INPUT_CHUNK];
  fcntl(output, F_SETFL, 0);
  while (read(output, bytes, sizeof bytes) > 0) {
  }
}

void sb_op_execute(SbRequest *request) {
  Command command = {.request = request,
                     .theirs = {-1, -1, -1},
                     .input = -1,
                     .output = -1,
                     .relay = {-1, -1},
                     .runner.socket = -1};
  command.strings = sb_request_string(request, &command.job.size);
  int64_t milliseconds = sb_request_integer(request);
  size_t script_size;
  const char *script = sb_request_string(request, &script_size);
  bool has_input = sb_request_integer(request);
  if (!sb_request_ok(request)) return;
  command.job.deadline = milliseconds < 0 ? INFINITY : sb_now() + (double)milliseconds / 1000;

  sb_request_outlast_cancel(request);
  if (open_descriptors(&command, script, script_size, has_input)) {
    SbReport report = run(&command);
    if (report.reusable && !sb_request_readiness(request).cancelled)
      sb_runner_recycle(&command.runner);
    answer(&command, report);
  } else {
    sb_request_fail_errno(request, errno, "prepare", "the command");
  }
  sb_request_finish(request);
  close_all_but_output(&command);
  discard_until_closed(command.output);
  sb_close(&command.output);
}
