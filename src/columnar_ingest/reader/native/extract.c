/* A tape to what the caller asked for: the paths are walked, and the values that they reach are written out. */
#include <stdlib.h>
#include <string.h>

#include "scan.h"

enum { EXCERPT = 500, INLINE_VIEW = 12, REREADS = 4 };

/* Arrow's string view. A text of up to INLINE_VIEW bytes stands in the view itself, from `prefix` on. */
typedef struct {
    uint32_t size, prefix, buffer, offset;
} View;

/* One slot of the table that counts equal records. */
typedef struct {
    uint64_t hash, count;
} Twins;

/* The key that a path in braces last gave, and from where. It stands in `Run.named_keys`. */
typedef struct {
    const Node *origin;
    size_t start, size;
    bool exists;
} Naming;

typedef struct {
    Scanner scanner;
    const Plan *plan;
    Result *result;
    const Node *tape;
    Buffer namings, named_keys, twins;
    uint32_t document, record, wildcards;
    uint32_t rows[LEVEL_RECORD + 1];
} Run;

/* How far a path led. `node` is NULL if nothing is there, and `flaw` says that it has the wrong shape for `step`. */
typedef struct {
    const Node *node;
    const Step *step;
    uint32_t flaw;
} Reached;

#define APPEND(run, buffer, Type) (*(Type *)append(&(run)->scanner, buffer, sizeof(Type)))
#define FOR_CHILDREN(run, child, node)                                            \
    for (const Node *(child) = (node) + 1; (child) < (run)->tape + (node)->after; \
         (child) = (run)->tape + (child)->after)

/* Nodes */

static uint8_t first_byte(const Run *run, const Node *node) { return run->scanner.start[node->start]; }

static bool is_null(const Run *run, const Node *node) { return first_byte(run, node) == 'n'; }

static bool is_container(const Run *run, const Node *node) {
    return first_byte(run, node) == '{' || first_byte(run, node) == '[';
}

/* The node as it is written. One that a fault left open runs to the document's end. */
static Text source_of(const Run *run, const Node *node) {
    const uint8_t *start = run->scanner.start + node->start;
    return (Text){start, node->end == 0 ? (size_t)(run->scanner.end - start) : node->end - node->start};
}

static Node key_of(const Node *node) {
    return (Node){.start = node->key_start, .end = node->key_end, .oddities = node->key_oddities};
}

/* A string's content, or another scalar as it is written. It may stand in the scanner's `scratch`. */
static Text text_of(Run *run, const Node *node) {
    Buffer *scratch = &run->scanner.scratch;
    const Text source = source_of(run, node);
    if (*source.start != '"') {
        return source;
    }
    if ((node->oddities & ODD_ESCAPE) == 0) {
        return (Text){source.start + 1, source.size - 2};
    }
    scratch->size = 0;
    unescape(&run->scanner, source, scratch);
    return (Text){scratch->data, scratch->size};
}

static Text marked_text_of(Run *run, const Node *node) {
    Buffer *scratch = &run->scanner.scratch;
    const Text source = source_of(run, node);
    if (*source.start != '"') {
        return source;
    }
    scratch->size = 0;
    APPEND(run, scratch, uint8_t) = '"';
    unescape(&run->scanner, source, scratch);
    return (Text){scratch->data, scratch->size};
}

static bool has_text(Run *run, const Node *node, Text wanted) {
    const Text text = text_of(run, node);
    return text.size == wanted.size && memcmp(text.start, wanted.start, text.size) == 0;
}

/* Paths */

static bool is_wildcard(const Step *step) { return step->kind == STEP_VALUES || step->kind == STEP_ELEMENTS; }

static uint32_t count_wildcards(const Step *step) {
    uint32_t count = 0;
    for (; step->kind != STEP_END; step++) {
        count += is_wildcard(step);
    }
    return count;
}

static Reached follow(Run *run, const Node *node, const Step *step, const Node *origin);

/* The scalar at a path with no wildcard, or NULL. */
static const Node *scalar_at(Run *run, const Node *origin, uint32_t path) {
    const Reached at = follow(run, origin, &run->plan->steps[path], origin);
    const bool reached = at.node != NULL && at.flaw == FLAW_NONE;
    return reached && !is_null(run, at.node) && !is_container(run, at.node) ? at.node : NULL;
}

/* The key that a step in braces names, or a text that starts nowhere. After a wildcard each item asks for the same
 * key, and finding it anew for each would take quadratic time. */
static Text named_key(Run *run, const Step *step, const Node *origin) {
    const size_t index = (size_t)(step - run->plan->steps);
    if (run->namings.size <= index * sizeof(Naming)) {
        const size_t more = ((index + 1) * sizeof(Naming)) - run->namings.size;
        memset(append(&run->scanner, &run->namings, more), 0, more);
    }
    Naming naming = ((Naming *)(void *)run->namings.data)[index];
    if (naming.origin != origin) {
        const Node *node = scalar_at(run, origin, step->path);
        naming = (Naming){origin, run->named_keys.size, 0, node != NULL};
        if (node != NULL) {
            const Text text = text_of(run, node);
            memcpy(append(&run->scanner, &run->named_keys, text.size + 1), text.start, text.size);
            naming.size = text.size;
        }
        ((Naming *)(void *)run->namings.data)[index] = naming;
    }
    return (Text){naming.exists ? run->named_keys.data + naming.start : NULL, naming.size};
}

/* Of members with the same key the last counts, as in Python and JavaScript. */
static const Node *member(Run *run, const Node *object, const Step *step, const Node *origin) {
    const Node *found = NULL;
    if (step->kind == STEP_KEY) {
        if ((object->names & name_bit(step->name)) == 0) {
            return NULL;
        }
        FOR_CHILDREN(run, child, object) {
            if (child->name == step->name) {
                found = child;
                if ((object->names & MAY_REPEAT) == 0) {
                    break;
                }
            }
        }
        return found;
    }
    const Text wanted = named_key(run, step, origin);
    if (wanted.start != NULL) {
        FOR_CHILDREN(run, child, object) {
            const Node key = key_of(child);
            found = has_text(run, &key, wanted) ? child : found;
        }
    }
    return found;
}

static const Node *element(Run *run, const Node *list, const Step *step) {
    int64_t skipped = step->position;
    if (skipped < 0) {
        FOR_CHILDREN(run, child, list) {
            skipped++;
        }
    }
    FOR_CHILDREN(run, child, list) {
        if (step->kind == STEP_PICK) {
            const Node *compared = scalar_at(run, child, step->path);
            if (compared != NULL && has_text(run, compared, run->plan->names[step->name])) {
                return child;
            }
        } else if (skipped-- == 0) {
            return child;
        }
    }
    return NULL;
}

/* Takes the steps that lead to one value each. `origin` is where a path in braces starts. Origins write "" for
 * what they do not have, so that passes for a container with nothing in it. */
static Reached follow(Run *run, const Node *node, const Step *step, const Node *origin) {
    for (; node != NULL && step->kind != STEP_END; step++) {
        const uint8_t first = first_byte(run, node);
        const bool wants_list = step->kind >= STEP_INDEX;
        if (first == 'n') {
            return (Reached){NULL, step, FLAW_NONE};
        }
        if (step->kind == STEP_ROW) {
            break;
        }
        if (first != (wants_list ? '[' : '{') && !(first == '"' && node->end - node->start == 2)) {
            return (Reached){node, step, wants_list ? FLAW_NOT_LIST : FLAW_NOT_OBJECT};
        }
        if (is_wildcard(step)) {
            break;
        }
        node = wants_list ? element(run, node, step) : member(run, node, step, origin);
    }
    return (Reached){node, step, FLAW_NONE};
}

/* Arrow columns */

static void add_bit(Run *run, Buffer *bits, size_t index, bool bit) {
    if (index % 8 == 0) {
        APPEND(run, bits, uint8_t) = 0;
    }
    bits->data[index / 8] |= (uint8_t)(bit << (index % 8));
}

/* A text that starts nowhere is a null. */
static void add_text(Run *run, Column *column, Text text) {
    if (column->views.size == 0 && text.start == NULL) {
        column->first_nulls++;
        return;
    }
    if (column->first_nulls != 0) {
        const size_t bits = (column->first_nulls + 7) / 8;
        const size_t views = column->first_nulls * sizeof(View);
        memset(append(&run->scanner, &column->valid, bits), 0, bits);
        memset(append(&run->scanner, &column->views, views), 0, views);
        column->first_nulls = 0;
    }
    add_bit(run, &column->valid, column->views.size / sizeof(View), text.start != NULL);
    View *view = &APPEND(run, &column->views, View);
    *view = (View){.size = (uint32_t)text.size};
    if (text.start == NULL) {
        return;
    }
    if (text.size > INLINE_VIEW) {
        if (column->text.size + text.size > INT32_MAX) {
            longjmp(run->scanner.out_of_memory, 1);
        }
        view->offset = (uint32_t)column->text.size;
        memcpy(&view->prefix, text.start, sizeof(view->prefix));
        memcpy(append(&run->scanner, &column->text, text.size), text.start, text.size);
    } else {
        memcpy((uint8_t *)view + offsetof(View, prefix), text.start, text.size);
    }
}

static void add_flaw(Run *run, FlawRow flaw, Text source) {
    static const uint8_t replacement[] = {0xEF, 0xBF, 0xBD};
    uint8_t excerpt[EXCERPT + 4];
    size_t size = 0;
    for (size_t taken = 0; taken < source.size && size < EXCERPT;) {
        const size_t length = utf8_length(source.start + taken, source.start + source.size);
        const Text character = length == 0 ? (Text){replacement, 3} : (Text){source.start + taken, length};
        memcpy(excerpt + size, character.start, character.size);
        size += character.size;
        taken += length == 0 ? 1 : length;
    }
    APPEND(run, &run->result->flaws, FlawRow) = flaw;
    add_text(run, &run->result->excerpts, (Text){excerpt, size});
}

static void add_value_flaw(Run *run, uint32_t column, uint32_t flaw, const Node *node) {
    const uint32_t row = run->rows[run->plan->columns[column].level];
    add_flaw(run, (FlawRow){column, row, flaw, node->start}, source_of(run, node));
}

static bool is_utf8(const Run *run, const Node *node) {
    if ((run->scanner.oddities & ODD_NOT_UTF8) == 0 || !is_container(run, node)) {
        return (node->oddities & ODD_NOT_UTF8) == 0;
    }
    const Text source = source_of(run, node);
    size_t length = 1;
    for (size_t taken = 0; taken < source.size && length != 0; taken += length) {
        length = utf8_length(source.start + taken, source.start + source.size);
    }
    return length != 0;
}

static void add_value(Run *run, uint32_t column, const Node *node, uint32_t flaw) {
    const uint32_t spelling = run->plan->columns[column].spelling;
    Text text = {NULL, 0};
    if (node == NULL || is_null(run, node)) {
        /* A null, and nothing to report. */
    } else if (flaw != FLAW_NONE) {
        add_value_flaw(run, column, flaw, node);
    } else if (spelling != SPELLING_VERBATIM && is_container(run, node)) {
        add_value_flaw(run, column, first_byte(run, node) == '{' ? FLAW_IS_OBJECT : FLAW_IS_LIST, node);
    } else if (!is_utf8(run, node)) {
        add_value_flaw(run, column, FLAW_NOT_UNICODE, node);
    } else if (spelling == SPELLING_VERBATIM) {
        text = source_of(run, node);
    } else if (spelling == SPELLING_MARKED) {
        text = marked_text_of(run, node);
    } else {
        text = text_of(run, node);
    }
    add_text(run, &run->result->columns[column], text);
}

/* An item that lacks the rest of the path is a null, so that the columns of one list stay in step. */
static void add_items(Run *run, uint32_t column, Reached at, const Node *origin) {
    if (at.node != NULL && at.flaw == FLAW_NONE && is_wildcard(at.step)) {
        FOR_CHILDREN(run, child, at.node) {
            add_items(run, column, follow(run, child, at.step + 1, origin), origin);
        }
    } else if (at.node != NULL || count_wildcards(at.step) == 0) {
        add_value(run, column, at.node, at.flaw);
    }
}

static void add_list(Run *run, uint32_t column, Reached at, const Node *origin) {
    Column *lists = &run->result->columns[column];
    if (at.node != NULL && at.flaw != FLAW_NONE) {
        add_value_flaw(run, column, at.flaw, at.node);
    } else if (at.node != NULL) {
        add_items(run, column, at, origin);
    }
    const size_t row = (lists->offsets.size / sizeof(uint64_t)) - 1;
    add_bit(run, &lists->list_valid, row, at.flaw == FLAW_NONE && at.node != NULL);
    APPEND(run, &lists->offsets, uint64_t) = lists->first_nulls + (lists->views.size / sizeof(View));
}

static void add_row(Run *run, uint32_t level, const Node *node) {
    for (uint32_t column = 0; column < run->plan->column_count; column++) {
        const ColumnPlan *plan = &run->plan->columns[column];
        if (plan->level != level) {
            continue;
        }
        const Reached at = follow(run, node, &run->plan->steps[plan->path], node);
        if (plan->kind == COLUMN_TEXT) {
            add_value(run, column, at.node, at.flaw);
        } else if (plan->kind == COLUMN_LIST) {
            add_list(run, column, at, node);
        } else {
            const Node key = key_of(node);
            add_value(run, column, &key, FLAW_NONE);
        }
    }
    run->rows[level]++;
}

/* Ids */

/* One to one, so texts that differ in a single word never collide. */
static uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9E3779B97F4A7C15U;
    hash = (hash ^ (hash >> 32)) * 0xD1342543DE82EF95U;
    return hash ^ (hash >> 29);
}

static uint64_t mix_text(uint64_t hash, Text text) {
    hash = mix(hash, text.size);
    for (size_t taken = 0; taken < text.size; taken += sizeof(uint64_t)) {
        uint64_t word = 0;
        if (text.size - taken >= sizeof(word)) {
            memcpy(&word, text.start + taken, sizeof(word));
        } else {
            memcpy(&word, text.start + taken, text.size - taken);
        }
        hash = mix(hash, word);
    }
    return hash;
}

/* The lowest bit marks a record that is known only by its text. */
static void add_id(Run *run, const Node *record) {
    uint64_t hash = run->plan->seed;
    size_t size = 0;
    for (uint32_t column = 0; column < run->plan->column_count; column++) {
        const Node *part = scalar_at(run, record, run->plan->columns[column].path);
        const Text text = part == NULL ? (Text){NULL, 0} : text_of(run, part);
        hash = mix_text(hash, text);
        size += text.size;
    }
    run->result->without_id += size == 0;
    APPEND(run, &run->result->found, uint64_t) = size == 0 ? mix_text(hash, source_of(run, record)) | 1 : hash & ~1ULL;
}

/* Equal records in one page cannot be the work of shifting pages, so each gets a hash of its own. */
static void tell_twins_apart(Run *run) {
    const size_t slots = ((size_t)run->result->without_id * 3 / 2) + 1;
    Twins *table = memset(append(&run->scanner, &run->twins, slots * sizeof(Twins)), 0, slots * sizeof(Twins));
    uint64_t *ids = (void *)run->result->found.data;
    for (size_t i = 0; i < run->result->found.size / sizeof(uint64_t); i++) {
        if ((ids[i] & 1) != 0) {
            size_t slot = (ids[i] >> 1) % slots;
            while (table[slot].count != 0 && table[slot].hash != ids[i]) {
                slot = (slot + 1) % slots;
            }
            table[slot].hash = ids[i];
            ids[i] = mix(mix(ids[i], 0), table[slot].count++);
        }
    }
}

/* Records */

static void add_document_flaw(Run *run, uint32_t flaw, const Node *node) {
    if (run->plan->mode == MODE_COLUMNS) {
        const FlawRow row = {CI_NO_COLUMN, run->document, flaw, node == NULL ? 0 : node->start};
        add_flaw(run, row, node == NULL ? (Text){NULL, 0} : source_of(run, node));
    }
}

static void add_record(Run *run, const Node *node) {
    Result *result = run->result;
    if (is_null(run, node)) {
        result->nulls++;
    } else if (node->end == 0) {
        /* The document's fault is inside it. */
    } else if (run->plan->mode == MODE_RECORDS) {
        APPEND(run, &result->found, Text) = source_of(run, node);
    } else if (run->plan->mode == MODE_IDS) {
        add_id(run, node);
    } else {
        APPEND(run, &result->documents, uint32_t) = run->document;
        APPEND(run, &result->numbers, uint32_t) = run->record++;
        for (uint32_t level = 0; level < LEVEL_RECORD; level++) {
            APPEND(run, &result->owners[level], uint32_t) = run->rows[level] - 1;
        }
        add_row(run, LEVEL_RECORD, node);
    }
}

/* At the end of the records' path, a list stands for its elements and an object is one record. A scalar is one
 * only among others, and makes a row only as an element: elsewhere it is more likely a message than a record. */
static void add_records(Run *run, Reached at, bool among_others) {
    const uint8_t first = first_byte(run, at.node);
    if (first == '[') {
        FOR_CHILDREN(run, child, at.node) {
            add_record(run, child);
        }
    } else if (first == '{' ||
               (among_others && (run->plan->mode != MODE_COLUMNS || at.step[-1].kind == STEP_ELEMENTS))) {
        add_record(run, at.node);
    } else {
        add_document_flaw(run, FLAW_NOT_LIST, at.node);
    }
}

static void walk(Run *run, const Node *node, const Step *step, bool among_others) {
    const Reached at = follow(run, node, step, run->tape);
    if (!among_others && at.node != NULL && (is_wildcard(at.step) || at.step->kind == STEP_END)) {
        run->result->holder = source_of(run, at.node);
    }
    if (run->plan->mode == MODE_VALUES && at.node != NULL && at.step->kind == STEP_END) {
        run->result->unfinished = at.node->end == 0;
        APPEND(run, &run->result->found, Text) = source_of(run, at.node);
        APPEND(run, &run->result->keys, Text) =
            (Text){run->scanner.start + at.node->key_start, at.node->key_end - at.node->key_start};
    } else if (at.node == NULL || at.flaw != FLAW_NONE || is_null(run, at.node)) {
        /* With one wildcard, each of its items should have held a record. */
        run->result->nulls += among_others && run->wildcards == 1;
        if (at.flaw != FLAW_NONE) {
            add_document_flaw(run, at.flaw, at.node);
        } else if (!among_others) {
            add_document_flaw(run, FLAW_NO_RECORDS, NULL);
        }
    } else if (at.step->kind == STEP_ROW) {
        add_row(run, at.step->level, at.node);
        walk(run, at.node, at.step + 1, among_others);
    } else if (is_wildcard(at.step)) {
        FOR_CHILDREN(run, child, at.node) {
            walk(run, child, at.step + 1, true);
        }
    } else {
        add_records(run, at, among_others);
    }
}

static void read_document(Run *run, Text text) {
    Scanner *scanner = &run->scanner;
    Result *result = run->result;
    scan_document(scanner, text);
    result->fault = scanner->fault;
    result->fault_offset = (uint32_t)(scanner->stop - text.start);
    run->tape = (void *)scanner->tape.data;
    run->record = 0;
    run->namings.size = run->named_keys.size = 0;
    if (result->fault != FLAW_NONE && run->plan->mode == MODE_COLUMNS) {
        add_flaw(run, (FlawRow){CI_NO_COLUMN, run->document, result->fault, result->fault_offset}, text);
    } else if (scanner->tape.size != 0) {
        walk(run, run->tape, run->plan->steps, false);
    }
}

static bool ends_line(uint8_t byte) { return byte == '\n' || byte == '\r'; }

static const uint8_t *skip_spaces(const uint8_t *at, const uint8_t *end, bool and_lines) {
    while (at < end && (*at == ' ' || *at == '\t' || (and_lines && ends_line(*at)))) {
        at++;
    }
    return at;
}

static const uint8_t *line_end(const uint8_t *at, const uint8_t *end) {
    while (at < end && !ends_line(*at)) {
        at++;
    }
    return at;
}

/* A string may hold a bare line break, so a value ends where JSON says. A bad one ends with its first line, and what
 * it ran on into is read again. Once that passes REREADS times the text, every value has to end with its line. */
static void read_lines(Run *run, Text text) {
    Scanner *scanner = &run->scanner;
    const uint8_t *end = text.start + text.size;
    const uint8_t *at = text.start;
    uint64_t reread = 0;
    for (uint32_t line = 0; (at = skip_spaces(at, end, true)) < end; line++) {
        const uint32_t oddities = scanner->oddities;
        const uint8_t *limit = reread / REREADS > text.size ? line_end(at, end) : end;
        scan_value(scanner, (Text){at, (size_t)(limit - at)});
        const uint8_t *stop = scanner->fault == FLAW_NONE ? skip_spaces(scanner->stop, end, false) : scanner->stop;
        if (scanner->fault == FLAW_NONE && (stop == end || ends_line(*stop))) {
            run->tape = (void *)scanner->tape.data;
            APPEND(run, &run->result->found, Text) = source_of(run, run->tape);
            at = stop;
            continue;
        }
        at = line_end(at, end);
        reread += stop > at ? (size_t)(stop - at) : 0;
        scanner->oddities = oddities;
        const uint32_t flaw = scanner->fault == FLAW_NONE ? FLAW_TRAILING : scanner->fault;
        const uint32_t offset = (uint32_t)((stop < at ? stop : at) - text.start);
        APPEND(run, &run->result->flaws, FlawRow) = (FlawRow){CI_NO_COLUMN, line, flaw, offset};
        if (flaw == FLAW_TOO_DEEP || flaw == FLAW_TOO_LARGE) {
            return;
        }
    }
}

/* False if memory ran out. */
static bool read_all(Run *run, const Text *documents, size_t count) {
    if (setjmp(run->scanner.out_of_memory) != 0) {
        return false;
    }
    for (uint32_t column = 0; column < run->plan->column_count; column++) {
        if (run->plan->columns[column].kind == COLUMN_LIST) {
            APPEND(run, &run->result->columns[column].offsets, uint64_t) = 0;
        }
    }
    for (; run->document < count; run->document++) {
        (run->plan->mode == MODE_LINES ? read_lines : read_document)(run, documents[run->document]);
    }
    if (run->result->without_id != 0) {
        tell_twins_apart(run);
    }
    run->result->oddities = run->scanner.oddities;
    return true;
}

Result *ci_read(const Plan *plan, const Text *documents, size_t count, size_t nesting) {
    Result *result = calloc(1, sizeof(Result) + (plan->column_count * sizeof(Column)));
    if (result == NULL) {
        return NULL;
    }
    result->columns = (void *)(result + 1);
    result->column_count = plan->column_count;
    Run run = {.scanner = {.plan = plan, .nesting = nesting}, .plan = plan, .result = result};
    run.wildcards = count_wildcards(plan->steps);
    const bool done = read_all(&run, documents, count);
    free(run.scanner.tape.data);
    free(run.scanner.open.data);
    free(run.scanner.scratch.data);
    free(run.namings.data);
    free(run.named_keys.data);
    free(run.twins.data);
    if (!done) {
        ci_free(result);
        return NULL;
    }
    return result;
}

static void free_column(const Column *column) {
    free(column->valid.data);
    free(column->views.data);
    free(column->text.data);
    free(column->list_valid.data);
    free(column->offsets.data);
}

void ci_free(Result *result) {
    for (uint32_t column = 0; column < result->column_count; column++) {
        free_column(&result->columns[column]);
    }
    for (uint32_t level = 0; level < LEVEL_RECORD; level++) {
        free(result->owners[level].data);
    }
    free_column(&result->excerpts);
    free(result->found.data);
    free(result->keys.data);
    free(result->flaws.data);
    free(result->documents.data);
    free(result->numbers.data);
    free(result);
}

void ci_free_data(void *data) { free(data); }
