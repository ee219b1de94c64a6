// The file is a checksum, then the driver's bytes. Drivers trust those, and may crash on a torn write.
#include "backends/vulkan/cache.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backends/vulkan/gpus.h"
#include "core/file.h"
#include "core/map.h"
#include "core/memory.h"
#include "core/text.h"

#define LARGEST_FILE (256 * TW_MIB) // a cache that outgrows it starts afresh

typedef struct {
    uint64_t checksum;
    uint8_t data[];
} contents;

static bool find_path(char path[PATH_MAX], const tw_vk_capabilities *gpu) {
    char uuid[2 * VK_UUID_SIZE + 1];
    tw_hex_encode(uuid, gpu->cache_uuid, VK_UUID_SIZE);
    return tw_vk_cache_folder() && tw_format(path, PATH_MAX, "%s/vulkan-%s.pipelines", tw_vk_cache_folder(), uuid);
}

// Or NULL.
static contents *read_file(const char *path, size_t *data_size) {
    const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (fd < 0) {
        return NULL;
    }
    struct stat status;
    const size_t size = fstat(fd, &status) == 0 ? (size_t)status.st_size : 0;
    contents *found = size > sizeof *found && size <= LARGEST_FILE ? tw_alloc(size) : NULL;
    *data_size = size - sizeof *found;
    if (found && (!tw_read_at(fd, found, size, 0) || found->checksum != tw_hash(0, found->data, *data_size))) {
        free(found);
        found = NULL;
    }
    close(fd);
    return found;
}

bool tw_vk_open_cache(VkDevice device, const tw_vk_capabilities *gpu, VkPipelineCache *cache, tw_error *error) {
    char path[PATH_MAX];
    size_t size = 0;
    contents *saved = find_path(path, gpu) ? read_file(path, &size) : NULL;
    const VkPipelineCacheCreateInfo info = {.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                            .initialDataSize = saved ? size : 0,
                                            .pInitialData = saved ? saved->data : NULL};
    const VkResult result = tw_vk.CreatePipelineCache(device, &info, NULL, cache);
    free(saved);
    return tw_vk_check(result, "make a pipeline cache", error);
}

static void replace_file(const char *path, const void *data, size_t size) {
    char draft[PATH_MAX];
    const int fd = tw_format(draft, sizeof draft, "%s.XXXXXX", path) ? mkostemp(draft, O_CLOEXEC) : -1;
    if (fd < 0) {
        return;
    }
    const bool written = tw_write_all(fd, data, size);
    if (close(fd) != 0 || !written || rename(draft, path) != 0) {
        unlink(draft);
    }
}

void tw_vk_save_cache(VkDevice device, const tw_vk_capabilities *gpu, VkPipelineCache cache) {
    char path[PATH_MAX];
    size_t size;
    if (!find_path(path, gpu) || tw_vk.GetPipelineCacheData(device, cache, &size, NULL) != VK_SUCCESS) {
        return;
    }
    contents *saved = tw_alloc(sizeof *saved + size);
    if (saved && tw_vk.GetPipelineCacheData(device, cache, &size, saved->data) == VK_SUCCESS) {
        saved->checksum = tw_hash(0, saved->data, size);
        replace_file(path, saved, sizeof *saved + size);
    }
    free(saved);
}
