// rpc-executor: the process that loads engines and drivers. rpc-worker starts one to survey the devices, and then one
// for each client, so that a crash in a kernel or a driver ends one client's work and frees all of its memory.
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "core/log.h"
#include "core/text.h"
#include "worker/executor/lane.h"
#include "worker/executor/sandbox.h"
#include "worker/executor/self_test.h"
#include "worker/shared_memory.h"

typedef struct {
    char word[16];
    uint64_t front;
    uint64_t ledger_fd;
    uint64_t memory_fd;
    uint64_t bell_fd;
} task;

static tw_channel channel;

static task read_task(void) {
    task given = {.word = "list"};
    char text[128];
    const char *variable = getenv("TW_EXECUTOR_TASK");
    if (variable && tw_format(text, sizeof text, "%s", variable)) {
        char *rest = text;
        tw_format(given.word, sizeof given.word, "%s", strsep(&rest, " "));
        uint64_t *numbers[] = {&given.front, &given.ledger_fd, &given.memory_fd, &given.bell_fd};
        for (size_t i = 0;
             i < TW_COUNT(numbers) && rest && tw_parse_number(strsep(&rest, " "), INT32_MAX, numbers[i]);) {
            i++;
        }
    }
    return given;
}

static void describe(char *text, size_t capacity, const tw_offers *offers, size_t device, tw_ledger *ledger) {
    uint64_t free_bytes;
    uint64_t total_bytes;
    tw_budget_measure(&(tw_budget){.offers = offers, .ledger = ledger, .device = device}, &free_bytes, &total_bytes);
    const tw_offer *offer = &offers->devices[device];
    tw_format(text, capacity, "%s:%s (%s), %s free of %s", offer->engine_name, offer->info.name,
              offer->info.description, tw_size_text(free_bytes).text, tw_size_text(total_bytes).text);
}

static bool list(const tw_options *options, tw_error *error) {
    static tw_ledger empty_ledger;
    tw_offers found;
    if (!tw_find_devices(&found, options, NULL, error)) {
        return false;
    }
    for (size_t device = 0; device < found.count; device++) {
        char line[256];
        describe(line, sizeof line, &found, device, &empty_ledger);
        printf("%s%s\n", line, found.devices[device].info.by_default ? " [default]" : "");
    }
    fputs(found.unavailable, stdout);
    return true;
}

static bool self_test(const tw_options *options, tw_error *error) {
    tw_offers found, chosen;
    return tw_find_devices(&found, options, NULL, error) && tw_choose_devices(&chosen, &found, options, error) &&
           tw_self_test(&chosen, &found, error);
}

static bool find_offers(tw_offers *offers, const tw_options *options, void (*last_words)(const char *),
                        tw_error *error) {
    tw_offers found;
    return tw_find_devices(&found, options, last_words, error) && tw_choose_devices(offers, &found, options, error);
}

// Unconfined, because some drivers start a helper to create their device files on first use.
static bool survey(const tw_options *options, tw_ledger *ledger, tw_error *error) {
    tw_offers offers;
    if (!find_offers(&offers, options, NULL, error)) {
        return false;
    }
    for (char *rest = tw_trim(offers.unavailable); rest && *rest;) {
        tw_log(TW_LOG_INFO, "%s", strsep(&rest, "\n"));
    }
    for (size_t device = 0; device < offers.count; device++) {
        char line[256];
        describe(line, sizeof line, &offers, device, ledger);
        tw_log(TW_LOG_INFO, "offering %s", line);
        if (options->models_folder && !tw_offer_ggml(&offers.devices[device])->list_model) {
            tw_log(TW_LOG_WARN, "--models is ignored, because reading GGUF files takes the ggml engine");
        }
    }
    if (options->sandbox && !tw_sandbox_restricts_files()) {
        tw_log(TW_LOG_INFO, "this kernel has no Landlock, so executors can use the same files as this user");
    }
    ledger->survey = (tw_survey){(uint32_t)offers.count, tw_offers_hash(&offers)};
    return true;
}

static void report_abort(const char *why) {
    char words[400];
    const char *file = strchr(why, ':') ? memrchr(why, '/', strcspn(why, ":")) : NULL;
    tw_format(words, sizeof words, "the executor aborted: %s", file ? file + 1 : why);
    tw_channel_leave_last_words(&channel, words);
}

static void tune_process(void) {
    // When memory runs out, the kernel should end an executor rather than the front.
    const int fd = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
    if (fd >= 0) {
        tw_write_all(fd, "500", 3);
        close(fd);
    }
    // A limit on file size is then an error in the cache, and not the end of the process.
    signal(SIGXFSZ, SIG_IGN);
    // A fixed threshold makes every freed buffer go back to the system.
    mallopt(M_MMAP_THRESHOLD, 2 * TW_MIB);
    // On an abort, ggml would start a debugger.
    setenv("GGML_NO_BACKTRACE", "1", 0);
}

static bool confine(const tw_options *options, const char *cache_folder, tw_error *error) {
    char key_path[PATH_MAX];
    char drivers[PATH_MAX];
    char weights[PATH_MAX];
    tw_error ignored;
    tw_sandbox sandbox = {.secret_file = tw_key_path(key_path, options->key_file, &ignored) ? key_path : NULL};
    if (cache_folder && tw_format(drivers, sizeof drivers, "%s/drivers", cache_folder) &&
        tw_make_folders(drivers, &ignored)) {
        // Drivers compile kernels in temporary files and keep the results, which they may now do only here.
        sandbox.writable_folders[0] = drivers;
        setenv("TMPDIR", drivers, 1);
        setenv("XDG_CACHE_HOME", drivers, 1);
        setenv("CUDA_CACHE_PATH", drivers, 1);
    }
    if (cache_folder && options->cache &&
        tw_format(weights, sizeof weights, "%s/" TW_CACHE_FORMAT_FOLDER, cache_folder) &&
        tw_make_folders(weights, &ignored)) {
        sandbox.writable_folders[1] = weights;
    }
    return tw_sandbox_enter(&sandbox, error);
}

static void *run_lane(void *lane) {
    tw_lane_serve(lane);
    return NULL;
}

// The first lane runs on the main thread, whose stack grows as far as any kernel needs.
static bool run_lanes(tw_lane_setup setup, tw_error *error) {
    const size_t count = setup.budget.offers->count;
    tw_lane *lanes[TW_MAX_DEVICES];
    pthread_t threads[TW_MAX_DEVICES];
    size_t opened = 0;
    while (opened < count && (setup.budget.device = opened, tw_lane_open(&lanes[opened], &setup, error))) {
        opened++;
    }
    size_t started = 1;
    bool going = opened == count && count > 0;
    while (going && started < count) {
        errno = pthread_create(&threads[started], NULL, run_lane, lanes[started]);
        going = errno == 0 || tw_fail_errno(error, "cannot start a thread");
        started += going;
    }
    if (going) {
        tw_lane_serve(lanes[0]);
    } else {
        tw_channel_leave_last_words(&channel, error->message);
    }
    for (size_t i = 1; i < started; i++) {
        pthread_join(threads[i], NULL);
    }
    for (size_t i = 0; i < opened; i++) {
        tw_lane_close(lanes[i]);
    }
    return going;
}

static bool serve(const tw_options *options, tw_ledger *ledger, const tw_briefing *briefing, tw_error *error) {
    char default_folder[PATH_MAX];
    const char *folder = options->cache_folder;
    if (!folder && tw_cache_folder(default_folder, error)) {
        folder = default_folder;
    }
    tune_process();
    tw_offers offers;
    if ((options->sandbox && !confine(options, folder, error)) || !find_offers(&offers, options, report_abort, error)) {
        return false;
    }
    if (tw_offers_hash(&offers) != briefing->device_names) {
        return tw_fail(error, TW_UNAVAILABLE, "the devices are not those that the worker started with; restart it%s",
                       options->sandbox ? ", with --no-sandbox if this recurs" : "");
    }
    const tw_lane_setup setup = {
        .channel = &channel,
        .budget = {.offers = &offers, .ledger = ledger, .seat = briefing->seat},
        .options = options,
        .cache_folder = options->cache ? folder : NULL,
        .client_ggml = briefing->client_ggml,
    };
    return run_lanes(setup, error);
}

static bool perform(const task *given, const tw_options *options, tw_error *error) {
    if (strcmp(given->word, "list") == 0) {
        return (options->action == TW_SELF_TEST ? self_test : list)(options, error);
    }
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != (pid_t)given->front) {
        return tw_fail(error, TW_UNAVAILABLE, "the worker has gone");
    }
    tw_ledger *ledger = tw_shared_map((int)given->ledger_fd, 0, sizeof *ledger, NULL, error);
    if (!ledger) {
        return false;
    }
    if (strcmp(given->word, "survey") == 0) {
        return survey(options, ledger, error);
    }
    tw_briefing briefing;
    if (!tw_channel_attach(&channel, (int)given->memory_fd, (int)given->bell_fd, &briefing, error)) {
        return false;
    }
    // From here on the front reports failures, to its log and to the client.
    if (!serve(options, ledger, &briefing, error)) {
        tw_channel_leave_last_words(&channel, error->message);
    }
    return true;
}

int main(int argc, char **argv) {
    const task given = read_task();
    tw_error error;
    tw_options options;
    if (tw_log_start("rpc-worker", TW_LOG_INFO, &error) && tw_options_parse(&options, argc, argv, &error) &&
        perform(&given, &options, &error)) {
        return EXIT_SUCCESS;
    }
    tw_log(TW_LOG_ERROR, "%s", error.message);
    return EXIT_FAILURE;
}
