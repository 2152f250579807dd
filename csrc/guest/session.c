/* Threads take turns at reading. The one that reads a START hands the turn on and runs the request
   itself, so no wake-up lies between a request's arrival and its work. */
#include "guest/session.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/uio.h>
#include <unistd.h>

enum { MAX_IDLE_THREADS = 3, THREAD_STACK = 1024 * 1024 };

static _Noreturn void hang_up(void) { _exit(0); }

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
      hang_up();
    done -= skip;
  }
  pthread_mutex_unlock(&session->writing);
}

void sb_session_send_piped(SbSession *session, SbFrame frame, int pipe) {
  char header[SB_FRAME_HEADER];
  sb_frame_header(header, &frame);
  pthread_mutex_lock(&session->writing);
  if (!sb_write_all(session->output, header, sizeof header)) hang_up();
  for (size_t left = frame.size; left > 0;) {
    ssize_t moved = splice(pipe, NULL, session->output, NULL, left, 0);
    if (moved <= 0) hang_up();
    left -= (size_t)moved;
  }
  pthread_mutex_unlock(&session->writing);
}

static SbFrame next_frame(SbSession *session) {
  SbFrame frame;
  for (SbFrameStatus status; (status = sb_frame_take(&session->received, &frame));) {
    if (status == SB_FRAME_OVERSIZED) hang_up();
    long size = sb_frame_fill(&session->received, session->input);
    if (size == 0 || (size < 0 && errno != EINTR)) hang_up();
  }
  return frame;
}

static void add_input(SbRequest *request, const SbFrame *frame) {
  if (!sb_buffer_append(&request->input, frame->payload, frame->size)) request->cancelled = true;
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
    eventfd_write(request->bell, 1);
  }
  pthread_mutex_unlock(&session->lock);
}

static void read_until_start(SbSession *session, SbRequest *request) {
  SbFrame frame;
  while ((frame = next_frame(session)).type != SB_START) {
    if (frame.type == SB_PING)
      sb_session_send(session, frame);
    else
      deliver(session, &frame);
  }
  request->id = frame.id;
  add_input(request, &frame);
  pthread_mutex_lock(&session->lock);
  request->next = session->requests;
  session->requests = request;
  pthread_mutex_unlock(&session->lock);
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
  sb_buffer_free(&request->input);
  sb_buffer_free(&request->records);
  sb_buffer_free(&request->outcome);
  sb_close(&request->bell);
}

static void *take_turns(void *argument);

/* Makes sure that another thread will read next. Returns 0 or an errno value. */
static int find_successor(SbSession *session) {
  if (--session->idle_threads > 0) return 0;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  pthread_attr_setstacksize(&attributes, THREAD_STACK);
  pthread_t thread;
  int error = pthread_create(&thread, &attributes, take_turns, session);
  pthread_attr_destroy(&attributes);
  if (!error) session->idle_threads++;
  return error;
}

static void serve_one(SbSession *session) {
  SbRequest request = {.session = session, .credit = SB_STREAM_WINDOW};
  pthread_mutex_lock(&session->reading);
  request.bell = eventfd(0, EFD_CLOEXEC);
  int error = request.bell < 0 ? errno : 0;
  read_until_start(session, &request);
  int thread_error = find_successor(session);
  pthread_mutex_unlock(&session->reading);

  if (error || thread_error)
    sb_request_fail_errno(&request, error ? error : thread_error, "start", "another operation");
  else
    session->operate(&request);
  sb_request_finish(&request);
  retire(&request);
}

static void *take_turns(void *argument) {
  SbSession *session = argument;
  for (;;) {
    serve_one(session);
    int idle = session->idle_threads;
    do {
      if (idle >= MAX_IDLE_THREADS) return NULL;
    } while (!atomic_compare_exchange_weak(&session->idle_threads, &idle, idle + 1));
  }
}

void sb_session_serve(int input, int output, void (*operate)(SbRequest *request)) {
  SbSession session = {.input = input,
                       .output = output,
                       .operate = operate,
                       .reading = PTHREAD_MUTEX_INITIALIZER,
                       .writing = PTHREAD_MUTEX_INITIALIZER,
                       .lock = PTHREAD_MUTEX_INITIALIZER};
  sb_session_send(&session, (SbFrame){.type = SB_HELLO, .id = SB_PROTOCOL_VERSION});
  for (;;) {
    session.idle_threads++;
    serve_one(&session);
  }
}
