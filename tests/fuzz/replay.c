// Stands in for libFuzzer in ordinary builds: runs the target once on each file named.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/file.h"
#include "core/memory.h"
#include "tests/fuzz/fuzz.h"

int main(int argc, char **argv) {
    TW_INSIST(argc > 1);
    for (int i = 1; i < argc; i++) {
        fprintf(stderr, "%s\n", argv[i]);
        struct stat file = {0};
        const int fd = open(argv[i], O_RDONLY | O_CLOEXEC);
        TW_INSIST(fd >= 0 && fstat(fd, &file) == 0);
        uint8_t *data = tw_alloc((size_t)file.st_size);
        TW_INSIST(data && tw_read_at(fd, data, (size_t)file.st_size, 0));
        LLVMFuzzerTestOneInput(data, (size_t)file.st_size);
        free(data);
        close(fd);
    }
    return EXIT_SUCCESS;
}
