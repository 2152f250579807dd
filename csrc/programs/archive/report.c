/* The reply to the host, and limits. */
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "programs/archive/archive.h"

enum { HEADER = 5, MAX_MESSAGE = 2048 };

/* Sends the last record, a table as common/binding/codec.h writes it, and ends the process. */
SB_PRINTF(2, 3) static _Noreturn void reply(int status, const char *format, ...) {
  char record[HEADER + 4 * MAX_MESSAGE + 256] = "r";
  va_list arguments;
  va_start(arguments, format);
  int length = vsnprintf(record + HEADER, sizeof record - HEADER, format, arguments);
  va_end(arguments);
  record[1] = (char)(length & 0xff);
  record[2] = (char)(length >> 8);
  _exit(write(STDOUT_FILENO, record, HEADER + length) < 0 ? 1 : status);
}

void sb_succeed(const SbWork *work) {
  reply(0, "{[\"size\"]=%jd,[\"files\"]=%jd,[\"digest\"]=\"%s\",}", (intmax_t)work->bytes,
        (intmax_t)work->files, work->digest);
}

void sb_give_up(const char *code, const char *format, ...) {
  char message[MAX_MESSAGE], escaped[4 * MAX_MESSAGE] = "";
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  /* It may quote an archive, so no byte of it is written as itself. */
  for (size_t i = 0; message[i]; i++)
    snprintf(escaped + 4 * i, 5, "\\%03d", (unsigned char)message[i]);
  reply(1, "{[\"failure\"]={[\"code\"]=\"%s\",[\"message\"]=\"%s\",},}", code, escaped);
}

void sb_give_up_errno(const char *action, const char *subject) {
  if (errno == ENOSYS) sb_give_up("unsupported", "snapshots need openat2, of Linux 5.6 or later");
  sb_give_up(sb_errno_code(errno), "cannot %s %.300s: %s", action, subject, strerror(errno));
}

void *sb_need(void *allocated) {
  if (!allocated) sb_give_up("io_error", "out of memory");
  return allocated;
}

void sb_count(SbWork *work, int64_t size) {
  if (++work->files > work->max_files)
    sb_give_up("too_large", "it has over %jd files; raise max_files", (intmax_t)work->max_files);
  if (size < 0 || size > work->max_bytes - work->bytes)
    sb_give_up("too_large", "it has over %jd bytes; raise max_size", (intmax_t)work->max_bytes);
  work->bytes += size;
}
