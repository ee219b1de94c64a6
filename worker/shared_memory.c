#include "worker/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

bool tw_shared_create(int *fd, const char *name, size_t size, tw_error *error) {
    *fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    return (*fd >= 0 && ftruncate(*fd, (off_t)size) == 0 &&
            fcntl(*fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0) ||
           tw_fail_errno(error, "cannot create shared memory");
}

void *tw_shared_map(int fd, size_t offset, size_t size, void *address, tw_error *error) {
    void *mapping =
        mmap(address, size, PROT_READ | PROT_WRITE, MAP_SHARED | (address ? MAP_FIXED : 0), fd, (off_t)offset);
    if (mapping == MAP_FAILED) {
        tw_error_set_errno(error, "cannot map shared memory");
        return NULL;
    }
    return mapping;
}
