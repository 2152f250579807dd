/* Threads take turns at reading. The one that reads a START hands the turn on and runs the request
   itself, so no wake-up lies between a request's arrival and its work. */
#include "programs/guest/session.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "programs/guest/activity.h"

enum { MAX_IDLE_THREADS = 3 };

/* Cancels every request. Their threads then leave, and the last frees the session. */
static void hang_up(SbSession *session) {
  if (session->is_only) _exit(0);
  pthread_mutex_lock(&session->lock);
  session->ended = true;
  for (SbRequest *request = session->requests; request; request = request->next) {
    request->cancelled = request->failed = true;
    eventfd_write(request->bell, 1);
  }
  pthread_mutex_unlock(&session->lock);
  shutdown(session->input, SHUT_RDWR);
}

void sb_session_send(SbSession *session, SbFrame frame) {
  char header[SB_FRAME_HEADER];
  sb_frame_header(header, &frame);
  struct iovec parts[] = {{header, sizeof header}, {(void *)frame.payload, frame.size}};
  pthread_mutex_lock(&session->writing);
  ssize_t written = writev(session->output, parts, SB_COUNT(parts));
  size_t done = written > 0 ? (size_t)written : 0;
  for (size_t i = 0; i < SB_COUNT(parts); i++) {
    size_t skip = sb_min(done, parts[i].iov_len), left = parts[i].iov_len - skip;
    if (left > 0 && !sb_write_all(session->output, (char *)parts[i].iov_base + skip, left))
      hang_up(session);
    done -= skip;
  }
  pthread_mutex_unlock(&session->writing);
}

static bool next_frame(SbSession *session, SbFrame *frame) {
  SbFrameStatus status;
  while ((status = sb_frame_take(&session->received, frame)) == SB_FRAME_PARTIAL) {
    long size = session->is_socket
                    ? sb_frame_receive(&session->received, session->input, &session->passed)
                    : sb_frame_fill(&session->received, session->input);
    if (size == 0 || (size < 0 && errno != EINTR)) break;
  }
  if (status != SB_FRAME_TAKEN) hang_up(session);
  return !session->ended;
}

static void add_input(SbRequest *request, const SbFrame *frame) {
  if (!sb_buffer_append(&request->input, frame->payload, frame->size)) request->cancelled = true;
}

static void add_lane(SbSession *session, SbRequest *request) {
  request->sends_by_lane = request->lane >= 0;
  if (request->lane >= 0) return;
  request->lane = session->passed;
  session->passed = -1;
}

static void deliver(SbSession *session, const SbFrame *frame) {
  pthread_mutex_lock(&session->lock);
  SbRequest *request = session->requests;
  while (request && request->id != frame->id)
    request = request->next;
  if (request) {
    if (frame->type == SB_DATA) add_input(request, frame);
    if (frame->type == SB_END) request->input_ended = true;
    if (frame->type == SB_CANCEL) request->cancelled = true;
    if (frame->type == SB_CREDIT && frame->size == 4) request->credit += sb_get_u32(frame->payload);
    if (frame->type == SB_SKIP && frame->size == 4) request->tail = sb_get_u32(frame->payload);
    if (frame->type == SB_RESIZE && frame->size == 4) request->window = sb_get_u32(frame->payload);
    if (frame->type == SB_LANE) add_lane(session, request);
    eventfd_write(request->bell, 1);
  }
  if (frame->type == SB_LANE) sb_close(&session->passed);
  pthread_mutex_unlock(&session->lock);
}

static bool read_until_start(SbSession *session, SbRequest *request) {
  SbFrame frame;
  while (next_frame(session, &frame)) {
    if (frame.type == SB_PING) sb_session_send(session, frame);
    if (frame.type != SB_START) {
      deliver(session, &frame);
      continue;
    }
    request->id = frame.id;
    add_input(request, &frame);
    pthread_mutex_lock(&session->lock);
    if (session->ended) request->cancelled = true;
    request->next = session->requests;
    session->requests = request;
    pthread_mutex_unlock(&session->lock);
    return true;
  }
  return false;
}

static void retire(SbRequest *request) {
  SbSession *session = request->session;
  pthread_mutex_lock(&session->lock);
  SbRequest **link = &session->requests;
  while (*link != request)
    link = &(*link)->next;
  *link = request->next;
  pthread_mutex_unlock(&session->lock);
  for (SbArgument *next; request->arguments; request->arguments = next) {
    next = request->arguments->next;
    free(request->arguments);
  }
  sb_close(&request->lane);
  sb_buffer_free(&request->input);
  sb_buffer_free(&request->records);
  sb_buffer_free(&request->outcome);
}

static void *take_turns(void *argument);

/* Returns 0 or an errno value. */
static int add_reader(SbSession *session) {
  session->threads++;
  session->idle_threads++;
  int error = sb_start_thread(take_turns, session);
  if (error) {
    session->threads--;
    session->idle_threads--;
  }
  return error;
}

static bool serve_one(SbSession *session) {
  SbRequest request = {
      .session = session, .credit = SB_STREAM_WINDOW, .room = SIZE_MAX, .lane = -1};
  pthread_mutex_lock(&session->reading);
  SB_AUTO(sb_close) int bell = request.bell = eventfd(0, EFD_CLOEXEC);
  int error = bell < 0 ? errno : 0;
  bool started = read_until_start(session, &request);
  if (started && --session->idle_threads == 0 && !error) error = add_reader(session);
  pthread_mutex_unlock(&session->reading);
  if (!started) return false;

  sb_activity_begin();
  if (error)
    sb_request_fail_errno(&request, error, "start", "another operation");
  else
    session->operate(&request);
  sb_request_finish(&request);
  retire(&request);
  return true;
}

static bool is_still_needed(SbSession *session) {
  int idle = session->idle_threads;
  while (idle < MAX_IDLE_THREADS)
    if (atomic_compare_exchange_weak(&session->idle_threads, &idle, idle + 1)) return true;
  return false;
}

static void release(SbSession *session) {
  if (--session->threads > 0) return;
  if (session->output != session->input) close(session->output);
  close(session->input);
  sb_close(&session->passed);
  sb_buffer_free(&session->received);
  free(session);
}

static void *take_turns(void *argument) {
  while (serve_one(argument) && is_still_needed(argument)) {
  }
  release(argument);
  return NULL;
}

bool sb_session_start(SbSessionOptions options) {
  SbSession *session = malloc(sizeof *session);
  if (!session) return false;
  struct stat status;
  *session =
      (SbSession){.is_socket = fstat(options.input, &status) == 0 && S_ISSOCK(status.st_mode),
                  .passed = -1,
                  .input = options.input,
                  .output = options.output,
                  .operate = options.operate,
                  .is_only = options.is_only,
                  .threads = 1,
                  .reading = PTHREAD_MUTEX_INITIALIZER,
                  .writing = PTHREAD_MUTEX_INITIALIZER,
                  .lock = PTHREAD_MUTEX_INITIALIZER};
  sb_activity_begin();
  sb_session_send(session, (SbFrame){.type = SB_HELLO, .id = SB_PROTOCOL_VERSION});
  sb_activity_end();
  if (options.after_greeting) options.after_greeting();
  if (add_reader(session) != 0) hang_up(session);
  release(session);
  return true;
}
