#include "worker/executor/sandbox.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <linux/capability.h>
#include <linux/landlock.h>
#include <sched.h>
#include <seccomp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/file.h"
#include "core/text.h"

// ---- Files

#define ACCESS_TRUNCATE (1ULL << 14) // Landlock 3; newer than Debian 12's headers
#define FOLDER_CHANGES                                                                                                 \
    (LANDLOCK_ACCESS_FS_REMOVE_DIR | LANDLOCK_ACCESS_FS_REMOVE_FILE | LANDLOCK_ACCESS_FS_MAKE_DIR |                    \
     LANDLOCK_ACCESS_FS_MAKE_REG)
#define NEVER_ALLOWED                                                                                                  \
    (LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_MAKE_CHAR | LANDLOCK_ACCESS_FS_MAKE_BLOCK |                       \
     LANDLOCK_ACCESS_FS_MAKE_SOCK | LANDLOCK_ACCESS_FS_MAKE_FIFO | LANDLOCK_ACCESS_FS_MAKE_SYM)

// What drivers open for writing: the GPUs and accelerators of each vendor, and the names of their own threads.
static const char *const DRIVER_FILES[] = {
    "/dev/null",    "/dev/nvidia*",  "/dev/nvhost*",  "/dev/nvgpu",     "/dev/nvmap",  "/dev/dri",
    "/dev/kfd",     "/dev/dxg",      "/dev/accel",    "/dev/mali*",     "/dev/kgsl*",  "/dev/dma_heap",
    "/dev/udmabuf", "/dev/davinci*", "/dev/hisi_hdc", "/dev/devmm_svm", "/dev/mtgpu*", "/proc/self/task",
};

static long landlock_version(void) {
    return syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
}

bool tw_sandbox_restricts_files(void) {
    return landlock_version() >= 1;
}

// A path that is not there gets no rule, and so stays forbidden.
static void allow(int rules, const char *path, uint64_t access, int open_flags) {
    const int fd = open(path, O_PATH | O_CLOEXEC | open_flags);
    if (fd >= 0) {
        const struct landlock_path_beneath_attr rule = {.allowed_access = access, .parent_fd = fd};
        syscall(SYS_landlock_add_rule, rules, LANDLOCK_RULE_PATH_BENEATH, &rule, 0);
        close(fd);
    }
}

static void allow_driver_files(int rules, uint64_t access) {
    for (size_t i = 0; i < TW_COUNT(DRIVER_FILES); i++) {
        glob_t found;
        if (glob(DRIVER_FILES[i], 0, NULL, &found) == 0) {
            for (size_t j = 0; j < found.gl_pathc; j++) {
                allow(rules, found.gl_pathv[j], access, 0);
            }
            globfree(&found);
        }
    }
}

// Landlock can only allow, so this allows the siblings of the secret, and of each folder above it.
static void allow_reading_all_but(int rules, const char *secret_file) {
    char path[PATH_MAX];
    if (!secret_file || !realpath(secret_file, path)) {
        allow(rules, "/", LANDLOCK_ACCESS_FS_READ_FILE, 0);
        return;
    }
    for (char *slash; (slash = strrchr(path, '/'));) {
        *slash = '\0';
        DIR *folder = opendir(*path ? path : "/");
        for (const struct dirent *entry; folder && (entry = readdir(folder));) {
            char sibling[PATH_MAX];
            if (strcmp(entry->d_name, slash + 1) != 0 && strcmp(entry->d_name, ".") != 0 &&
                strcmp(entry->d_name, "..") != 0 && tw_format(sibling, sizeof sibling, "%s/%s", path, entry->d_name)) {
                allow(rules, sibling, LANDLOCK_ACCESS_FS_READ_FILE, O_NOFOLLOW);
            }
        }
        if (folder) {
            closedir(folder);
        }
    }
}

static bool restrict_files(const tw_sandbox *sandbox, tw_error *error) {
    const long version = landlock_version();
    if (version < 1) {
        return true;
    }
    const uint64_t writing = LANDLOCK_ACCESS_FS_WRITE_FILE | (version >= 3 ? ACCESS_TRUNCATE : 0);
    const struct landlock_ruleset_attr handled = {
        .handled_access_fs = LANDLOCK_ACCESS_FS_READ_FILE | writing | FOLDER_CHANGES | NEVER_ALLOWED,
    };
    const int rules = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
    if (rules < 0) {
        return tw_fail_errno(error, "Landlock");
    }
    allow_reading_all_but(rules, sandbox->secret_file);
    allow_driver_files(rules, writing);
    for (size_t i = 0; i < TW_COUNT(sandbox->writable_folders); i++) {
        if (sandbox->writable_folders[i]) {
            allow(rules, sandbox->writable_folders[i], writing | FOLDER_CHANGES, 0);
        }
    }
    const bool restricted = syscall(SYS_landlock_restrict_self, rules, 0) == 0 || tw_fail_errno(error, "Landlock");
    close(rules);
    return restricted;
}

// ---- System calls. Drivers use too wide a range for a list of what is allowed.

// clang-format off
static const char *const FORBIDDEN_CALLS[] = {
    // Starting programs, and reaching other processes.
    "execve", "execveat", "fork", "vfork", "ptrace", "process_vm_readv", "process_vm_writev", "process_madvise",
    "pidfd_getfd", "pidfd_send_signal", "tkill", "io_uring_setup",
    // Changing files in ways that Landlock does not see.
    "chmod", "fchmod", "fchmodat", "chown", "fchown", "lchown", "fchownat", "truncate", "setxattr", "lsetxattr",
    "fsetxattr", "removexattr", "lremovexattr", "fremovexattr", "open_by_handle_at",
    // Changing the system, or what the process is.
    "unshare", "setns", "mount", "umount2", "move_mount", "fsopen", "pivot_root", "chroot", "bpf", "perf_event_open",
    "userfaultfd", "keyctl", "add_key", "request_key", "init_module", "finit_module", "delete_module", "kexec_load",
    "kexec_file_load", "reboot", "swapon", "swapoff",
};
// clang-format on

static const char *const SIGNAL_CALLS[] = {"kill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo"};

static const struct {
    const char *call;
    scmp_datum_t request;
} FORBIDDEN_REQUESTS[] = {
    {"fcntl", F_SETOWN}, {"fcntl", F_SETOWN_EX}, {"ioctl", FIOSETOWN}, {"ioctl", SIOCSPGRP}, {"ioctl", TIOCSTI},
};

#define FCHMODAT2 452 // the same on every architecture; newer than Debian 12's libseccomp

// A call that this architecture lacks needs no rule.
static bool forbid(scmp_filter_ctx filter, const char *call, int result, const struct scmp_arg_cmp *when) {
    const int number = seccomp_syscall_resolve_name(call);
    return number < 0 ||
           seccomp_rule_add_array(filter, SCMP_ACT_ERRNO((uint32_t)result), number, when ? 1 : 0, when) == 0;
}

static bool add_rules(scmp_filter_ctx filter) {
    bool added = true;
    for (size_t i = 0; i < TW_COUNT(FORBIDDEN_CALLS); i++) {
        added &= forbid(filter, FORBIDDEN_CALLS[i], EPERM, NULL);
    }
    for (size_t i = 0; i < TW_COUNT(SIGNAL_CALLS); i++) {
        added &= forbid(filter, SIGNAL_CALLS[i], EPERM, &SCMP_A0(SCMP_CMP_NE, (scmp_datum_t)getpid(), 0));
    }
    // Threads, but no processes. clone3 hides its flags from filters, and libc falls back to clone without it.
    added &= forbid(filter, "clone", EPERM, &SCMP_A0(SCMP_CMP_MASKED_EQ, CLONE_THREAD, 0));
    added &= forbid(filter, "clone3", ENOSYS, NULL);
    // NVIDIA's driver makes local sockets and looks for optional daemons; it finds none.
    added &= forbid(filter, "socket", EPERM, &SCMP_A0(SCMP_CMP_NE, AF_UNIX, 0));
    added &= forbid(filter, "connect", ENOENT, NULL);
    // With this flag, these could make a new connection from the socket of a bypass.
    added &= forbid(filter, "sendto", EPERM, &SCMP_A3(SCMP_CMP_MASKED_EQ, MSG_FASTOPEN, MSG_FASTOPEN));
    added &= forbid(filter, "sendmsg", EPERM, &SCMP_A2(SCMP_CMP_MASKED_EQ, MSG_FASTOPEN, MSG_FASTOPEN));
    added &= forbid(filter, "sendmmsg", EPERM, &SCMP_A3(SCMP_CMP_MASKED_EQ, MSG_FASTOPEN, MSG_FASTOPEN));
    // Other ways to have a signal sent to another process, and to type into the terminal that standard error may be.
    added &= forbid(filter, "prlimit64", EPERM, &SCMP_A0(SCMP_CMP_NE, 0, 0));
    for (size_t i = 0; i < TW_COUNT(FORBIDDEN_REQUESTS); i++) {
        added &= forbid(filter, FORBIDDEN_REQUESTS[i].call, EPERM,
                        &SCMP_A1(SCMP_CMP_MASKED_EQ, UINT32_MAX, FORBIDDEN_REQUESTS[i].request));
    }
    return added && seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), FCHMODAT2, 0) == 0;
}

static bool restrict_calls(tw_error *error) {
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    // Without SSB, older kernels switch speculative store bypass off for filtered processes, which slows kernels down.
    const bool loaded =
        filter && (seccomp_attr_set(filter, SCMP_FLTATR_CTL_SSB, 1), add_rules(filter)) && seccomp_load(filter) == 0;
    seccomp_release(filter);
    return loaded || tw_fail(error, TW_SYSTEM_ERROR, "seccomp refused the filter");
}

// A worker run as root keeps only what lets it open files and pin memory.
static bool drop_privileges(tw_error *error) {
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct held[_LINUX_CAPABILITY_U32S_3] = {0};
    if (syscall(SYS_capget, &header, held) != 0) {
        return tw_fail_errno(error, "capget");
    }
    const uint32_t kept = held[0].effective & (CAP_TO_MASK(CAP_DAC_OVERRIDE) | CAP_TO_MASK(CAP_IPC_LOCK));
    const struct __user_cap_data_struct wanted[_LINUX_CAPABILITY_U32S_3] = {{.effective = kept, .permitted = kept}};
    return (syscall(SYS_capset, &header, wanted) == 0 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0) ||
           tw_fail_errno(error, "cannot drop privileges");
}

bool tw_sandbox_enter(const tw_sandbox *sandbox, tw_error *error) {
    return (drop_privileges(error) && restrict_files(sandbox, error) && restrict_calls(error)) ||
           tw_fail_within(error, "cannot confine the executor (--no-sandbox runs it unconfined)");
}
