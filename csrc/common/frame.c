#include "common/frame.h"

#include <unistd.h>

void sb_frame_header(char header[SB_FRAME_HEADER], const SbFrame *frame) {
  sb_put_u32(header, frame->size);
  sb_put_u32(header + 4, frame->id);
  header[8] = (char)frame->type;
}

SbFrameStatus sb_frame_take(SbBuffer *input, SbFrame *frame) {
  if (sb_buffer_size(input) < SB_FRAME_HEADER) return SB_FRAME_PARTIAL;
  const char *bytes = sb_buffer_bytes(input);
  *frame = (SbFrame){.size = sb_get_u32(bytes),
                     .id = sb_get_u32(bytes + 4),
                     .type = (uint8_t)bytes[8],
                     .payload = bytes + SB_FRAME_HEADER};
  if (frame->size > SB_FRAME_MAX) return SB_FRAME_OVERSIZED;
  if (sb_buffer_size(input) - SB_FRAME_HEADER < frame->size) return SB_FRAME_PARTIAL;
  sb_buffer_consume(input, SB_FRAME_HEADER + frame->size);
  return SB_FRAME_TAKEN;
}

long sb_frame_fill(SbBuffer *input, int fd) {
  size_t wanted = SB_FRAME_HEADER + SB_FRAME_MAX, held = sb_buffer_size(input);
  /* Stopping at the end of a frame that has begun empties the buffer, so nothing gets moved. */
  if (held >= SB_FRAME_HEADER) {
    size_t whole = SB_FRAME_HEADER + (size_t)sb_get_u32(sb_buffer_bytes(input));
    if (whole > held && whole <= wanted) wanted = whole - held;
  }
  char *room = sb_buffer_reserve(input, wanted);
  ssize_t size = room ? read(fd, room, wanted) : -1;
  if (size > 0) input->end += (size_t)size;
  return size;
}
