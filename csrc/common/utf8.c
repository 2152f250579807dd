#include "common/utf8.h"

#include <stdbool.h>

static bool continues(char byte) { return ((unsigned char)byte & 0xC0) == 0x80; }

static size_t announced_length(char lead) {
  unsigned char byte = (unsigned char)lead;
  if (byte < 0x80) return 1;
  if (byte < 0xC2 || byte > 0xF4) return 0;
  return byte < 0xE0 ? 2 : byte < 0xF0 ? 3 : 4;
}

size_t sb_utf8_length(const char *text, size_t size) {
  size_t length = size > 0 ? announced_length(text[0]) : 0;
  if (length > size) return 0;
  for (size_t i = 1; i < length; i++)
    if (!continues(text[i])) return 0;
  if (length < 3) return length;
  unsigned pair = (unsigned)(unsigned char)text[0] << 8 | (unsigned char)text[1];
  bool overlong = pair < 0xE0A0 || (pair >= 0xF000 && pair < 0xF090);
  bool surrogate = pair >= 0xEDA0 && pair <= 0xEDBF;
  return overlong || surrogate || pair >= 0xF490 ? 0 : length;
}

size_t sb_utf8_whole_prefix(const char *text, size_t size) {
  for (size_t back = 1; back <= 3 && back <= size; back++)
    if (!continues(text[size - back]))
      return announced_length(text[size - back]) > back ? size - back : size;
  return size;
}

size_t sb_utf8_orphans(const char *text, size_t size) {
  size_t count = 0;
  while (count < 3 && count < size && continues(text[count]))
    count++;
  return count;
}
