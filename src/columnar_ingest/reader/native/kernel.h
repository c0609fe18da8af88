/* The JSON kernel's interface. `kernel.py` mirrors every type and constant here.
 *
 * A call reads some documents against a plan. It keeps no state, so any number of threads may call at once.
 *
 * Bounds: the documents are untrusted and need no padding. No byte outside them is read, and none is written.
 * A document is under 2 GiB. Nesting is limited by the caller and uses the heap, not the call stack.
 * The plan is trusted, and only the length of its paths decides how deep the call stack gets.
 */
#ifndef CI_KERNEL_H
#define CI_KERNEL_H

#include <stddef.h>
#include <stdint.h>

#if defined(_WIN32)
#define CI_EXPORT __declspec(dllexport)
#else
#define CI_EXPORT __attribute__((visibility("default")))
#endif

typedef struct {
    const uint8_t *start;
    size_t size;
} Text;

typedef struct {
    uint8_t *data;
    size_t size, capacity;
} Buffer;

/* What a call gives. The modes that take one document also give what stands whole before a fault in it. */
enum Mode {
    MODE_VALUES,  /* one document: where each value at the path stands, and its key */
    MODE_RECORDS, /* one document: where each record stands */
    MODE_IDS,     /* one document: a hash of each record's columns or, if they are blank, of its text */
    MODE_LINES,   /* one document of JSON Lines: where each line's value stands, and a flaw for each bad line */
    MODE_COLUMNS, /* any number of documents: Arrow columns, and flaws */
};

/* What JSON forbids but origins write, and what a caller has to know before it hands the text on. */
enum Oddity {
    ODD_BOM = 1,
    ODD_CONTROL = 2,
    ODD_NOT_FINITE = 4,
    ODD_SURROGATE = 8,
    ODD_NOT_UTF8 = 16,
    ODD_NUL = 32,
    ODD_WIDE_NUMBER = 64, /* perhaps past 64 bits, or past a double's range */
    ODD_ESCAPE = 128,
};

enum Flaw {
    FLAW_NONE,
    /* A document that is not JSON. */
    FLAW_CUT,
    FLAW_EMPTY,
    FLAW_TOO_DEEP,
    FLAW_TOO_LARGE,
    FLAW_VALUE,
    FLAW_KEY,
    FLAW_COLON,
    FLAW_COMMA,
    FLAW_ESCAPE,
    FLAW_DIGIT,
    FLAW_TRAILING,
    /* A value that is not what its path takes it for. */
    FLAW_NO_RECORDS,
    FLAW_NOT_OBJECT,
    FLAW_NOT_LIST,
    FLAW_IS_OBJECT,
    FLAW_IS_LIST,
    FLAW_NOT_UNICODE,
};

enum StepKind {
    STEP_END,
    STEP_ROW, /* in the records' path: the columns of `level` start here */
    STEP_KEY,
    STEP_NAMED_BY,
    STEP_VALUES,
    STEP_INDEX,
    STEP_PICK,
    STEP_ELEMENTS,
};

/* A path is a run of steps up to STEP_END. `name` is a key, or the text that a pick compares with `path`. */
typedef struct {
    uint32_t kind, name, path, level;
    int32_t position;
} Step;

/* The trie of all the paths: where a key, any other member, or an element leads. Place 0 is what no path reads,
 * and place 1 is the document. */
typedef struct {
    uint32_t first_key, key_count, other_members, elements;
} Place;

typedef struct {
    uint32_t name, size, place;
} PlaceKey;

/* A column of an outer level has a row for each thing that holds records, not for each record. */
enum Level { LEVEL_DOCUMENT, LEVEL_PARENT, LEVEL_MEMBER, LEVEL_RECORD };

enum ColumnKind { COLUMN_TEXT, COLUMN_LIST, COLUMN_KEY };

/* A marked string keeps its opening quote, which tells it from a number. A verbatim value is JSON, of any shape. */
enum Spelling { SPELLING_PLAIN, SPELLING_MARKED, SPELLING_VERBATIM };

typedef struct {
    uint32_t kind, level, path, spelling;
} ColumnPlan;

/* The records' path starts at `steps[0]`. Name 0 is unused, and there are fewer than 65,536. */
typedef struct {
    const Text *names;
    const Place *places;
    const PlaceKey *keys;
    const Step *steps;
    const ColumnPlan *columns;
    uint64_t seed;
    uint32_t column_count, mode, portable;
} Plan;

/* The buffers of an Arrow string view array and, for COLUMN_LIST, of the large list around it. */
typedef struct {
    Buffer valid, views, text, list_valid, offsets;
    size_t first_nulls; /* are only counted until a text comes, which in many columns is never */
} Column;

/* A flaw of a document has the column CI_NO_COLUMN, and its `row` is the document's or the line's number. */
#define CI_NO_COLUMN UINT32_MAX
typedef struct {
    uint32_t column, row, flaw, offset;
} FlawRow;

typedef struct {
    Buffer found;    /* a Text for each value or record, or a uint64_t for each id */
    Buffer keys;     /* a Text for each value: its key in quotes, or nothing */
    Buffer flaws;    /* FlawRow */
    Column excerpts; /* the start of each flaw's text */
    /* A uint32_t for each record. */
    Buffer documents, numbers, owners[LEVEL_RECORD];
    Column *columns;
    Text holder; /* what stands at the records' path, before its first wildcard */
    uint32_t column_count, oddities;
    uint32_t fault, fault_offset; /* of the last document */
    uint32_t nulls, without_id;   /* among the records */
    uint32_t unfinished;          /* whether the fault is inside the last value found */
} Result;

/* Returns NULL if memory runs out, or if one column's text would pass 2 GiB. */
CI_EXPORT Result *ci_read(const Plan *plan, const Text *documents, size_t count, size_t nesting);
CI_EXPORT void ci_free(Result *result);
/* For the data of a buffer that the caller has taken out of a result. */
CI_EXPORT void ci_free_data(void *data);
/* The instructions that this build uses unless a plan asks for the portable path: "sse2", "neon" or "portable". */
CI_EXPORT const char *ci_vectors(void);

#endif
