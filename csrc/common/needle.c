#include "common/needle.h"

#include <endian.h>
#include <stdint.h>
#include <string.h>

enum { LANES = 16, SPARE_MISSES = 64 };
static const uint64_t HIGH_BITS = 0x8080808080808080U;

typedef unsigned char Bytes __attribute__((vector_size(LANES)));
typedef uint64_t Words __attribute__((vector_size(LANES)));

static inline Bytes load(const char *text) {
  Bytes bytes;
  memcpy(&bytes, text, sizeof bytes);
  return bytes;
}

static size_t rarity(char byte) {
  static const char commonest_first[] = " etnriaos_clduf*pm\th,)(g/.;b-=0yvETSAIRCNLOx1\"w:kP";
  const char *found = memchr(commonest_first, byte, sizeof commonest_first - 1);
  if (found) return found - commonest_first;
  return (unsigned char)byte >= 0xC0 ? 0 : sizeof commonest_first; /* lead bytes repeat */
}

SbNeedle sb_needle(const char *bytes, size_t size) {
  SbNeedle needle = {.bytes = bytes, .size = size};
  for (size_t i = 1; i < size; i++) {
    if (rarity(bytes[i]) > rarity(bytes[needle.rarest])) {
      needle.second = needle.rarest;
      needle.rarest = i;
    } else if (i == 1 || rarity(bytes[i]) > rarity(bytes[needle.second])) {
      needle.second = i;
    }
  }
  return needle;
}

const char *sb_needle_find(const SbNeedle *needle, const char *text, size_t size) {
  Bytes rarest = (Bytes){0} + (unsigned char)needle->bytes[needle->rarest];
  Bytes second = (Bytes){0} + (unsigned char)needle->bytes[needle->second];
  const char *first_lane = text + needle->rarest, *second_lane = text + needle->second;
  size_t at = 0, misses = 0;
  for (; at + LANES + needle->size <= size; at += LANES) {
    Words hits = (Words)((load(first_lane + at) == rarest) & (load(second_lane + at) == second));
    if (__builtin_expect(!(hits[0] | hits[1]), 1)) continue;
    for (size_t word = 0; word < 2; word++) {
      for (uint64_t bits = le64toh(hits[word]) & HIGH_BITS; bits; bits &= bits - 1, misses++) {
        const char *start = text + at + word * 8 + __builtin_ctzll(bits) / 8;
        if (memcmp(start, needle->bytes, needle->size) == 0) return start;
      }
    }
    if (misses > SPARE_MISSES + at / needle->size) break; /* memmem is linear on any text */
  }
  return memmem(text + at, size - at, needle->bytes, needle->size);
}

size_t sb_count_newlines(const char *text, size_t size) {
  size_t count = 0, at = 0;
  while (at + LANES <= size) {
    Bytes sums = {0};
    for (int round = 0; round < UINT8_MAX && at + LANES <= size; round++, at += LANES)
      sums -= (Bytes)(load(text + at) == '\n');
    for (int lane = 0; lane < LANES; lane++)
      count += sums[lane];
  }
  for (; at < size; at++)
    count += text[at] == '\n';
  return count;
}

bool sb_is_ascii(const char *text, size_t size) {
  Bytes seen = {0};
  size_t at = 0;
  for (; at + LANES <= size; at += LANES)
    seen |= load(text + at);
  uint64_t bits = ((Words)seen)[0] | ((Words)seen)[1];
  for (; at < size; at++)
    bits |= (unsigned char)text[at];
  return !(bits & HIGH_BITS);
}
