/* A growable queue of bytes: append at the end, consume from the front. Zeroed means empty. */
#ifndef SB_BUFFER_H
#define SB_BUFFER_H

#include <stdbool.h>
#include <stddef.h>

typedef struct {
  char *data;
  size_t start, end, capacity;
} SbBuffer;

static inline size_t sb_buffer_size(const SbBuffer *buffer) { return buffer->end - buffer->start; }

/* Never NULL, so that it can go to memcpy and its kin even when the buffer is empty. */
static inline const char *sb_buffer_bytes(const SbBuffer *buffer) {
  return buffer->data ? buffer->data + buffer->start : "";
}

/* Room for `size` more bytes, or NULL (ENOMEM). Fill some of it, then add that much to `end`. */
char *sb_buffer_reserve(SbBuffer *buffer, size_t size);
bool sb_buffer_append(SbBuffer *buffer, const void *bytes, size_t size);
void sb_buffer_consume(SbBuffer *buffer, size_t size);
void sb_buffer_free(SbBuffer *buffer);

#endif
