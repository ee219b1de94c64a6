// Prints seeded random graphs for the end-to-end tests to send, one a line: the sizes of buffers 1 and 2, the graph's
// definition in hexadecimal, and the same after a mutation.
//
//   tw-mutants COUNT
#include <inttypes.h>
#include <stdio.h>

#include "proto/definition.h"
#include "tests/core/mutate_graph.h"
#include "tests/core/random_graph.h"

static bool print_definition(tw_coder *coder, const tw_graph *graph) {
    tw_error error;
    tw_bytes definition = {0};
    const bool encoded = tw_definition_encode(coder, &definition, graph, NULL, &error);
    putchar(' ');
    for (size_t i = 0; encoded && i < definition.size; i++) {
        printf("%02x", definition.data[i]);
    }
    tw_bytes_free(&definition);
    return encoded;
}

int main(int argc, char **argv) {
    const uint64_t count = argc == 2 ? strtoull(argv[1], NULL, 10) : 0;
    tw_coder coder = {0};
    bool going = count > 0;
    for (uint64_t seed = 1; going && seed <= count; seed++) {
        tw_random_graph random;
        going = tw_random_graph_init(&random, seed);
        printf("%" PRIu64 " %" PRIu64, random.sizes[1], random.sizes[2]);
        going = going && print_definition(&coder, &random.graph);
        tw_mutate_graph(&random.graph, seed);
        going = going && print_definition(&coder, &random.graph);
        putchar('\n');
        tw_graph_free(&random.graph);
    }
    tw_coder_free(&coder);
    return going ? EXIT_SUCCESS : EXIT_FAILURE;
}
