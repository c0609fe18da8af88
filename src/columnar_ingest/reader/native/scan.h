/* Between the kernel's two halves: the tape that `scan.c` writes and `extract.c` reads. */
#ifndef CI_SCAN_H
#define CI_SCAN_H

#include <setjmp.h>
#include <stdbool.h>

#include "kernel.h"

/* A value that some path reads, as offsets in its document. Its children follow it on the tape, and `after` is
 * the node after them all. A container that is still open at a fault has no `end`. An object's `names` has the
 * `name_bit` of each child, and MAY_REPEAT if two of them share one. */
typedef struct {
    uint64_t names;
    uint32_t start, end, key_start, key_end, after;
    uint16_t name;
    uint8_t oddities, key_oddities;
} Node;

enum { MAY_REPEAT = 1 };

static inline uint64_t name_bit(uint32_t name) { return (uint64_t)1 << (name % 64); }

typedef struct {
    const Plan *plan;
    size_t nesting;
    Buffer tape, open, scratch;
    const uint8_t *start, *end, *stop; /* `stop` is where the last scan ended, or met its fault */
    uint32_t oddities, fault;
    jmp_buf out_of_memory;
} Scanner;

void grow(Scanner *scanner, Buffer *buffer, size_t more);

/* Makes `buffer` longer by `size` bytes, at least one, and returns them. */
static inline void *append(Scanner *scanner, Buffer *buffer, size_t size) {
    if (buffer->capacity - buffer->size < size) {
        grow(scanner, buffer, size);
    }
    buffer->size += size;
    return buffer->data + buffer->size - size;
}

/* Checks every byte of the first value in `text`, and writes a new tape. */
void scan_value(Scanner *scanner, Text text);
/* The same, for a text that holds one value and nothing else. */
void scan_document(Scanner *scanner, Text text);

/* Appends the content of a string that has been scanned, quotes and all. It never grows by that. */
void unescape(Scanner *scanner, Text quoted, Buffer *into);
/* The length of the UTF-8 character at `at`, which is before `end`; 0 if there is none. */
size_t utf8_length(const uint8_t *at, const uint8_t *end);

#endif
