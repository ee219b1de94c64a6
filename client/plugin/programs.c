#include "client/plugin/programs.h"

#include <string.h>

#include "backends/ggml/bridge/graph.h"
#include "client/plugin/remote.h"
#include "client/plugin/serialize.h"
#include "proto/definition.h"

// A tensor takes about 700 bytes on the worker. Huge graphs may pass this, so that a few of them are always kept.
#define CACHED_TENSORS 65536
#define ALWAYS_KEPT 16

#define CACHED_PROGRAMS 1024

typedef struct {
    tw_graph graph; // empty if the number is free
    uint64_t structure_hash;
    uint64_t hash;
    uint64_t uid; // ggml's, of the last graph that was this one
    uint64_t used_at;
} program_entry;

// A program's number is its index plus one.
struct tw_programs {
    program_entry entries[CACHED_PROGRAMS];
    size_t end; // of the entries that have ever been used
    size_t count;
    size_t tensors;
    uint64_t clock;
    tw_serializer serializer;
    tw_coder coder;
};

tw_programs *tw_programs_new(void) {
    return tw_new(tw_programs);
}

static uint32_t number_of(const tw_programs *programs, const program_entry *entry) {
    return entry ? (uint32_t)(entry - programs->entries) + 1 : 0;
}

static void drop(tw_programs *programs, program_entry *entry) {
    programs->count--;
    programs->tensors -= entry->graph.count;
    tw_graph_free(&entry->graph);
    *entry = (program_entry){0};
}

void tw_programs_drop_users_of(tw_programs *programs, uint64_t buffer) {
    for (size_t i = 0; i < programs->end; i++) {
        if (tw_graph_uses_buffer(&programs->entries[i].graph, buffer)) {
            drop(programs, &programs->entries[i]);
        }
    }
}

// Leaves room for one more graph of any size.
static bool is_over_budget(const tw_programs *programs) {
    return programs->count == CACHED_PROGRAMS || programs->tensors > TW_MAX_CACHED_TENSORS - TW_MAX_GRAPH_TENSORS ||
           (programs->tensors > CACHED_TENSORS && programs->count > ALWAYS_KEPT);
}

static void evict(tw_remote *remote) {
    tw_programs *programs = tw_remote_programs(remote);
    while (is_over_budget(programs)) {
        program_entry *oldest = programs->entries;
        for (program_entry *entry = programs->entries; entry < programs->entries + programs->end; entry++) {
            oldest = entry->graph.count && (!oldest->graph.count || entry->used_at < oldest->used_at) ? entry : oldest;
        }
        Tw__Program forget = TW__PROGRAM__INIT;
        forget.program = number_of(programs, oldest);
        tw_cluster_command(tw_remote_row(remote), &TW_COMMAND(FORGET, forget, &forget));
        drop(programs, oldest);
    }
}

static bool send_definition(tw_remote *remote, const program_entry *entry, const tw_graph *graph,
                            const program_entry *base, tw_error *error) {
    tw_programs *programs = tw_remote_programs(remote);
    tw_bytes definition = {0};
    const bool encoded = tw_definition_encode(&programs->coder, &definition, graph, base ? &base->graph : NULL, error);
    if (encoded) {
        tw_cluster_define(tw_remote_row(remote), number_of(programs, entry), number_of(programs, base), &definition);
    }
    tw_bytes_free(&definition);
    return encoded;
}

static program_entry *define(tw_remote *remote, const program_entry *wanted, const program_entry *base,
                             tw_error *error) {
    tw_programs *programs = tw_remote_programs(remote);
    program_entry *entry = programs->entries;
    while (entry->graph.count) {
        entry++;
    }
    tw_graph copy = {0};
    if (!(tw_graph_copy(&copy, &wanted->graph) || tw_fail_memory(error)) ||
        !send_definition(remote, entry, &copy, base, error)) {
        tw_graph_free(&copy);
        return NULL;
    }
    *entry = *wanted;
    entry->graph = copy;
    programs->end = TW_MAX(programs->end, number_of(programs, entry));
    programs->count++;
    programs->tensors += copy.count;
    return entry;
}

static bool mean_the_same(const tw_graph *a, const tw_graph *b) {
    bool same = a->count == b->count;
    for (size_t i = 0; same && i < a->count; i++) {
        same = memcmp(&a->tensors[i], &b->tensors[i], TW_TENSOR_MEANING_BYTES) == 0;
    }
    return same;
}

static program_entry *find_or_define(tw_remote *remote, const tw_graph *graph, tw_error *error) {
    tw_programs *programs = tw_remote_programs(remote);
    program_entry wanted = {.graph = *graph};
    for (size_t i = 0; i < graph->count; i++) {
        wanted.structure_hash = tw_hash(wanted.structure_hash, &graph->tensors[i], TW_TENSOR_STRUCTURE_BYTES);
        wanted.hash = tw_hash(wanted.hash, graph->tensors[i].ne, TW_TENSOR_MEANING_BYTES - TW_TENSOR_STRUCTURE_BYTES);
    }
    const program_entry *base = NULL;
    for (program_entry *entry = programs->entries; entry < programs->entries + programs->end; entry++) {
        if (entry->structure_hash != wanted.structure_hash) {
            continue;
        }
        if (entry->hash == wanted.hash && mean_the_same(&entry->graph, graph)) {
            return entry;
        }
        base = !base || entry->used_at > base->used_at ? entry : base;
    }
    return define(remote, &wanted, base && tw_graph_can_patch(&base->graph, graph) ? base : NULL, error);
}

static program_entry *find_by_uid(tw_programs *programs, uint64_t uid) {
    for (size_t i = 0; uid && i < programs->end; i++) {
        if (programs->entries[i].uid == uid) {
            return &programs->entries[i];
        }
    }
    return NULL;
}

bool tw_programs_run(tw_remote *remote, struct ggml_cgraph *graph, int *next, tw_error *error) {
    tw_programs *programs = tw_remote_programs(remote);
    const int count = tw_ggml.graph_n_nodes(graph);
    const uint64_t uid = *next == 0 ? tw_ggml_graph_uid(graph) : 0;
    program_entry *entry = find_by_uid(programs, uid);
    if (entry) {
        *next = count;
    } else {
        if (!tw_serialize_graph(&programs->serializer, remote, graph, next, error)) {
            return false;
        }
        if (programs->serializer.graph.count == 0) {
            return true;
        }
        if (!(entry = find_or_define(remote, &programs->serializer.graph, error))) {
            return false;
        }
    }
    entry->uid = *next == count ? uid : 0;
    entry->used_at = ++programs->clock;
    tw_cluster_run(tw_remote_row(remote), number_of(programs, entry));
    evict(remote);
    return true;
}
