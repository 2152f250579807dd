#include "common/buffer.h"

#include <assert.h>
#include <errno.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { MIN_CAPACITY = 256 };

char *sb_buffer_reserve(SbBuffer *buffer, size_t size) {
  if (buffer->data && buffer->capacity - buffer->end >= size) return buffer->data + buffer->end;
  size_t used = sb_buffer_size(buffer);
  if (size > SIZE_MAX / 2 - used) {
    errno = ENOMEM;
    return NULL;
  }
  if (buffer->data && buffer->start > 0) memmove(buffer->data, buffer->data + buffer->start, used);
  buffer->start = 0;
  buffer->end = used;
  /* Leaving as much room as was moved keeps the cost of moving linear overall. */
  size_t wanted = used + (size > used ? size : used);
  if (!buffer->data || buffer->capacity < wanted) {
    if (wanted < MIN_CAPACITY) wanted = MIN_CAPACITY;
    char *grown = realloc(buffer->data, wanted);
    if (!grown) return NULL;
    buffer->data = grown;
    buffer->capacity = wanted;
  }
  return buffer->data + buffer->end;
}

bool sb_buffer_append(SbBuffer *buffer, const void *bytes, size_t size) {
  if (size == 0) return true;
  char *room = sb_buffer_reserve(buffer, size);
  if (!room) return false;
  memcpy(room, bytes, size);
  buffer->end += size;
  return true;
}

void sb_buffer_consume(SbBuffer *buffer, size_t size) {
  assert(size <= sb_buffer_size(buffer));
  buffer->start += size;
  if (buffer->start == buffer->end) buffer->start = buffer->end = 0;
}

void sb_buffer_free(SbBuffer *buffer) {
  free(buffer->data);
  *buffer = (SbBuffer){0};
}
