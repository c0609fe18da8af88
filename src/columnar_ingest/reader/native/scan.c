/* Bytes to a tape: one walk that checks the whole document, and notes only the values that the plan reads. */
#include "scan.h"

#include <stdlib.h>
#include <string.h>

#if defined(__SSE2__)
#include <emmintrin.h>
#define VECTORS "sse2"
#elif defined(__aarch64__) && defined(__ARM_NEON) && !defined(__AARCH64EB__)
#include <arm_neon.h>
#define NEON
#define VECTORS "neon"
#else
#define VECTORS "portable"
#endif

#define INLINE static inline __attribute__((always_inline))
#define NO_NODE UINT32_MAX

/* The sanitized build leaves none, so that a write past a buffer's size, or a pointer kept as it grows, is seen. */
#ifndef SPARE_ROOM
#define SPARE_ROOM(needed) (((needed) / 2) + 256)
#endif

/* A container whose end has not come yet. */
typedef struct {
    uint32_t node, place;
    uint8_t closer;
    uint64_t names;
} Open;

const char *ci_vectors(void) { return VECTORS; }

void grow(Scanner *scanner, Buffer *buffer, size_t more) {
    const size_t needed = buffer->size + more;
    const size_t capacity = needed + SPARE_ROOM(needed);
    uint8_t *data = capacity >= needed && needed >= more ? realloc(buffer->data, capacity) : NULL;
    if (data == NULL) {
        longjmp(scanner->out_of_memory, 1);
    }
    buffer->data = data;
    buffer->capacity = capacity;
}

/* Whatever was expected, meeting the end instead is a cut. */
static const uint8_t *fail(Scanner *scanner, const uint8_t *at, uint32_t fault) {
    scanner->stop = at;
    scanner->fault = at == scanner->end ? FLAW_CUT : fault;
    return NULL;
}

INLINE uint8_t peek(const uint8_t *at, const uint8_t *end) { return at < end ? *at : 0; }

INLINE const uint8_t *skip_blanks(const uint8_t *at, const uint8_t *end) {
    while (at < end && *at <= ' ' && (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t')) {
        at++;
    }
    return at;
}

/* Strings */

/* Skips to a quote, a backslash, a control character or a byte past ASCII. As signed bytes, the last two are
 * both less than a space. */
INLINE const uint8_t *skip_plain(const uint8_t *at, const uint8_t *end, bool vectors) {
#if defined(__SSE2__)
    for (; vectors && end - at >= 16; at += 16) {
        const __m128i bytes = _mm_loadu_si128((const void *)at);
        const __m128i marks =
            _mm_or_si128(_mm_cmpeq_epi8(bytes, _mm_set1_epi8('"')), _mm_cmpeq_epi8(bytes, _mm_set1_epi8('\\')));
        const int mask = _mm_movemask_epi8(_mm_or_si128(marks, _mm_cmplt_epi8(bytes, _mm_set1_epi8(' '))));
        if (mask != 0) {
            return at + __builtin_ctz((unsigned)mask);
        }
    }
#elif defined(NEON)
    for (; vectors && end - at >= 16; at += 16) {
        const int8x16_t bytes = vreinterpretq_s8_u8(vld1q_u8(at));
        const uint8x16_t marks = vorrq_u8(vceqq_s8(bytes, vdupq_n_s8('"')), vceqq_s8(bytes, vdupq_n_s8('\\')));
        const uint16x8_t pairs = vreinterpretq_u16_u8(vorrq_u8(marks, vcltq_s8(bytes, vdupq_n_s8(' '))));
        const uint64_t nibbles = vget_lane_u64(vreinterpret_u64_u8(vshrn_n_u16(pairs, 4)), 0);
        if (nibbles != 0) {
            return at + (__builtin_ctzll(nibbles) / 4);
        }
    }
#else
    (void)vectors;
#endif
    while (at < end && *at >= ' ' && *at < 0x80 && *at != '"' && *at != '\\') {
        at++;
    }
    return at;
}

size_t utf8_length(const uint8_t *at, const uint8_t *end) {
    const uint8_t lead = *at;
    if (lead < 0x80) {
        return 1;
    }
    const size_t length = 2U + (lead >= 0xE0) + (lead >= 0xF0);
    if (lead < 0xC2 || lead > 0xF4 || (size_t)(end - at) < length) {
        return 0;
    }
    /* Overlong forms, surrogates, and what is past U+10FFFF. */
    if ((lead == 0xE0 && at[1] < 0xA0) || (lead == 0xF0 && at[1] < 0x90) || (lead == 0xED && at[1] > 0x9F) ||
        (lead == 0xF4 && at[1] > 0x8F)) {
        return 0;
    }
    for (size_t i = 1; i < length; i++) {
        if ((at[i] & 0xC0) != 0x80) {
            return 0;
        }
    }
    return length;
}

/* Reads up to four hexadecimal digits, and returns how many there were. */
static size_t read_hex(const uint8_t *at, const uint8_t *end, uint32_t *code) {
    size_t count = 0;
    for (*code = 0; count < 4; count++) {
        const uint32_t digit = peek(at + count, end);
        const uint32_t letter = digit | 0x20;
        if (digit >= '0' && digit <= '9') {
            *code = (*code * 16) + digit - '0';
        } else if (letter >= 'a' && letter <= 'f') {
            *code = (*code * 16) + letter - 'a' + 10;
        } else {
            break;
        }
    }
    return count;
}

static bool is_surrogate(uint32_t code) { return code >= 0xD800 && code <= 0xDFFF; }

/* Reads the escape at `*at`, or the two of a surrogate pair. If it is none, `*at` is left on the wrong byte. */
static bool read_escape(const uint8_t **at, const uint8_t *end, uint32_t *code) {
    static const char letters[] = "\"\\/bfnrt";
    static const char meanings[] = "\"\\/\b\f\n\r\t";
    const uint8_t letter = peek(++*at, end);
    if (letter != 'u') {
        for (size_t i = 0; letters[i] != 0; i++) {
            if ((uint8_t)letters[i] == letter) {
                *code = (uint8_t)meanings[i];
                ++*at;
                return true;
            }
        }
        return false;
    }
    const size_t digits = read_hex(*at + 1, end, code);
    const uint8_t *next = *at += 1 + digits;
    uint32_t low = 0;
    if (digits == 4 && (*code & 0xFC00) == 0xD800 && end - next >= 6 && next[0] == '\\' && next[1] == 'u' &&
        read_hex(next + 2, end, &low) == 4 && (low & 0xFC00) == 0xDC00) {
        *code = 0x10000 + ((*code & 0x3FF) << 10) + (low & 0x3FF);
        *at += 6;
    }
    return digits == 4;
}

/* Passes what `skip_plain` stopped at, other than the closing quote. */
static const uint8_t *scan_unusual(Scanner *scanner, const uint8_t *at, uint32_t *oddities) {
    const uint8_t *end = scanner->end;
    if (at == end) {
        return fail(scanner, at, FLAW_CUT);
    }
    if (*at == '\\') {
        uint32_t code = 0;
        if (!read_escape(&at, end, &code)) {
            return fail(scanner, at, FLAW_ESCAPE);
        }
        *oddities |= ODD_ESCAPE | (code == 0 ? ODD_NUL : 0) | (is_surrogate(code) ? ODD_SURROGATE : 0);
        return at;
    }
    if (*at < ' ') {
        *oddities |= ODD_CONTROL | (*at == 0 ? ODD_NUL : 0);
        return at + 1;
    }
    while (at < end && *at >= 0x80) {
        const size_t length = utf8_length(at, end);
        *oddities |= length == 0 ? ODD_NOT_UTF8 : 0;
        at += length == 0 ? 1 : length;
    }
    return at;
}

INLINE const uint8_t *scan_string(Scanner *scanner, const uint8_t *at, const uint8_t *end, bool vectors,
                                  uint8_t *oddities) {
    at = skip_plain(at + 1, end, vectors);
    *oddities = 0;
    while (peek(at, end) != '"') {
        uint32_t found = 0;
        at = scan_unusual(scanner, at, &found);
        if (at == NULL) {
            return NULL;
        }
        *oddities |= (uint8_t)found;
        scanner->oddities |= found;
        at = skip_plain(at, end, vectors);
    }
    return at + 1;
}

static uint8_t *put_utf8(uint8_t *out, uint32_t code) {
    static const uint8_t leads[] = {0, 0xC0, 0xE0, 0xF0};
    uint32_t following = (uint32_t)(code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *out++ = (uint8_t)(leads[following] | (code >> (6 * following)));
    while (following-- > 0) {
        *out++ = (uint8_t)(0x80 | ((code >> (6 * following)) & 0x3F));
    }
    return out;
}

void unescape(Scanner *scanner, Text quoted, Buffer *into) {
    const uint8_t *at = quoted.start + 1;
    const uint8_t *end = quoted.start + quoted.size - 1;
    uint8_t *out = append(scanner, into, quoted.size);
    while (at < end) {
        const uint8_t *escape = memchr(at, '\\', (size_t)(end - at));
        const size_t plain = (size_t)((escape == NULL ? end : escape) - at);
        memcpy(out, at, plain);
        out += plain;
        at += plain;
        uint32_t code = 0;
        if (escape != NULL && read_escape(&at, end, &code)) {
            out = put_utf8(out, is_surrogate(code) ? 0xFFFD : code);
        }
    }
    into->size = (size_t)(out - into->data);
}

/* Numbers and words */

static const uint8_t *scan_word(Scanner *scanner, const uint8_t *at, const char *word) {
    for (; *word != 0; word++, at++) {
        if (peek(at, scanner->end) != (uint8_t)*word) {
            return fail(scanner, at, FLAW_VALUE);
        }
    }
    return at;
}

/* At least one digit. More than `usual` make a wide number. */
INLINE const uint8_t *scan_digits(Scanner *scanner, const uint8_t *at, const uint8_t *end, ptrdiff_t usual) {
    const uint8_t *first = at;
    while (at < end && *at >= '0' && *at <= '9') {
        at++;
    }
    if (at - first > usual) {
        scanner->oddities |= ODD_WIDE_NUMBER;
    }
    return at == first ? fail(scanner, at, FLAW_DIGIT) : at;
}

INLINE const uint8_t *scan_number(Scanner *scanner, const uint8_t *at, const uint8_t *end) {
    at = peek(at, end) == '0' ? at + 1 : scan_digits(scanner, at, end, 18);
    if (at != NULL && peek(at, end) == '.') {
        at = scan_digits(scanner, at + 1, end, PTRDIFF_MAX);
    }
    if (at != NULL && (peek(at, end) | 0x20) == 'e') {
        const uint8_t sign = peek(++at, end);
        at = scan_digits(scanner, at + (sign == '+' || sign == '-'), end, 2);
    }
    return at;
}

/* Any scalar but a string. */
INLINE const uint8_t *scan_bare(Scanner *scanner, const uint8_t *at, const uint8_t *end) {
    const uint8_t first = peek(at, end);
    if (first >= '0' && first <= '9') {
        return scan_number(scanner, at, end);
    }
    if (first == '-' && peek(at + 1, end) != 'I') {
        return scan_number(scanner, at + 1, end);
    }
    if (first == '-' || first == 'I' || first == 'N') {
        scanner->oddities |= ODD_NOT_FINITE;
        return scan_word(scanner, at + (first == '-'), first == 'N' ? "NaN" : "Infinity");
    }
    if (first == 'n') {
        return scan_word(scanner, at, "null");
    }
    return scan_word(scanner, at, first == 't' ? "true" : "false");
}

/* Structure */

/* Keys are short and mostly differ at once, so this is quicker than calling `memcmp`. */
INLINE bool starts_with(const uint8_t *text, Text start) {
    size_t same = 0;
    while (same < start.size && text[same] == start.start[same]) {
        same++;
    }
    return same == start.size;
}

/* Where the member with the key of `node` leads from `place`. It also names the node. */
INLINE uint32_t member_place(Scanner *scanner, const Place *place, Node *node) {
    Text name = {scanner->start + node->key_start + 1, node->key_end - node->key_start - 2};
    if ((node->key_oddities & ODD_ESCAPE) != 0) {
        scanner->scratch.size = 0;
        unescape(scanner, (Text){name.start - 1, name.size + 2}, &scanner->scratch);
        name = (Text){scanner->scratch.data, scanner->scratch.size};
    }
    for (uint32_t i = 0; i < place->key_count; i++) {
        const PlaceKey *key = &scanner->plan->keys[place->first_key + i];
        if (key->size == name.size && starts_with(scanner->plan->names[key->name].start, name)) {
            node->name = (uint16_t)key->name;
            return key->place;
        }
    }
    node->name = 0;
    return place->other_members;
}

INLINE uint32_t offset_of(const Scanner *scanner, const uint8_t *at) { return (uint32_t)(at - scanner->start); }

INLINE uint32_t tape_length(const Scanner *scanner) { return (uint32_t)(scanner->tape.size / sizeof(Node)); }

INLINE uint32_t add_node(Scanner *scanner, Node *node, const uint8_t *start, uint32_t end) {
    node->start = offset_of(scanner, start);
    node->end = end;
    node->after = tape_length(scanner) + 1;
    *(Node *)append(scanner, &scanner->tape, sizeof(Node)) = *node;
    return node->after - 1;
}

/* Ends the `inner` container, and returns the one around it. */
INLINE Open close_container(Scanner *scanner, Open inner, uint32_t end) {
    if (inner.node != NO_NODE) {
        Node *node = (Node *)(void *)scanner->tape.data + inner.node;
        node->end = end;
        node->names = inner.names;
        node->after = tape_length(scanner);
    }
    scanner->open.size -= sizeof(Open);
    return *(Open *)(void *)(scanner->open.data + scanner->open.size);
}

/* Reads a key and its colon. If the object is read at all, `node` gets the key, and `place` where it leads. */
INLINE const uint8_t *scan_key(Scanner *scanner, const uint8_t *at, const uint8_t *end, bool vectors, Node *node,
                               uint32_t *place) {
    const uint8_t *key = at;
    at = peek(at, end) == '"' ? scan_string(scanner, at, end, vectors, &node->key_oddities)
                              : fail(scanner, at, FLAW_KEY);
    if (at == NULL) {
        return NULL;
    }
    if (*place != 0) {
        node->key_start = offset_of(scanner, key);
        node->key_end = offset_of(scanner, at);
        *place = member_place(scanner, &scanner->plan->places[*place], node);
    }
    at = skip_blanks(at, end);
    return peek(at, end) == ':' ? skip_blanks(at + 1, end) : fail(scanner, at, FLAW_COLON);
}

/* A number that the document ends in may have had more digits, so it leaves the tape like any other cut scalar. */
static void drop_cut_number(Scanner *scanner) {
    if (scanner->tape.size != 0 && scanner->end[-1] >= '0' && scanner->end[-1] <= '9') {
        const Node *last = (Node *)(void *)(scanner->tape.data + scanner->tape.size) - 1;
        scanner->tape.size -= last->end == offset_of(scanner, scanner->end) ? sizeof(Node) : 0;
    }
}

/* Each turn reads one value, or the start of one, and then every bracket that closes. `inner` is the innermost
 * open container, and `scanner->open` has those around it. */
/* NOLINTNEXTLINE(readability-function-cognitive-complexity): one loop keeps its state in registers */
INLINE void scan_from(Scanner *scanner, const uint8_t *at, bool vectors) {
    const uint8_t *end = scanner->end;
    Open inner = {NO_NODE, 0, 0, 0};
    Node node = {0};
    uint32_t place = 1;
    while (at != NULL) {
        const uint8_t *start = at;
        const uint8_t first = peek(at, end);
        bool opened = false;
        if (first == '{' || first == '[') {
            if (scanner->open.size / sizeof(Open) >= scanner->nesting) {
                fail(scanner, at, FLAW_TOO_DEEP);
                break;
            }
            *(Open *)append(scanner, &scanner->open, sizeof(Open)) = inner;
            const uint32_t added = place == 0 ? NO_NODE : add_node(scanner, &node, start, 0);
            inner = (Open){added, place, first == '{' ? '}' : ']', 0};
            at = skip_blanks(at + 1, end);
            opened = peek(at, end) != inner.closer;
        } else {
            node.oddities = 0;
            at = first == '"' ? scan_string(scanner, at, end, vectors, &node.oddities) : scan_bare(scanner, at, end);
            if (at == NULL) {
                break;
            }
            if (place != 0) {
                add_node(scanner, &node, start, offset_of(scanner, at));
            }
        }
        while (!opened) {
            if (inner.closer == 0) {
                scanner->stop = at;
                return;
            }
            at = skip_blanks(at, end);
            if (peek(at, end) != inner.closer) {
                at = peek(at, end) == ',' ? skip_blanks(at + 1, end) : fail(scanner, at, FLAW_COMMA);
                break;
            }
            inner = close_container(scanner, inner, offset_of(scanner, ++at));
        }
        place = inner.place;
        if (at != NULL && inner.closer == '}') {
            at = scan_key(scanner, at, end, vectors, &node, &place);
            if (place != 0) {
                inner.names |= (inner.names & name_bit(node.name)) == 0 ? name_bit(node.name) : MAY_REPEAT;
            }
        } else if (place != 0) {
            node = (Node){0};
            place = scanner->plan->places[place].elements;
        }
    }
    drop_cut_number(scanner);
    while (inner.closer != 0) {
        inner = close_container(scanner, inner, 0);
    }
}

void scan_value(Scanner *scanner, Text text) {
    const uint8_t *at = scanner->start = scanner->stop = text.start;
    scanner->end = text.start + text.size;
    scanner->tape.size = scanner->open.size = 0;
    scanner->fault = FLAW_NONE;
    if (text.size >= 3 && memcmp(at, "\xEF\xBB\xBF", 3) == 0) {
        scanner->oddities |= ODD_BOM;
        at += 3;
    }
    at = skip_blanks(at, scanner->end);
    if (text.size > INT32_MAX) {
        scanner->fault = FLAW_TOO_LARGE;
    } else if (at == scanner->end) {
        scanner->fault = FLAW_EMPTY;
    } else if (scanner->plan->portable != 0) {
        scan_from(scanner, at, false);
    } else {
        scan_from(scanner, at, true);
    }
}

void scan_document(Scanner *scanner, Text text) {
    scan_value(scanner, text);
    if (scanner->fault == FLAW_NONE && skip_blanks(scanner->stop, scanner->end) != scanner->end) {
        fail(scanner, skip_blanks(scanner->stop, scanner->end), FLAW_TRAILING);
    }
}
