#include "client/plan/plan.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "client/plan/solver.h"
#include "client/plan/split_mode.h"
#include "core/text.h"

#define CLEARLY_SLOWER 1.15

// ---- Posing the problem

// Drivers and libraries take memory outside llama.cpp's buffers. A device of under 1 GiB is a worker's cap, which
// counts only those.
static uint64_t usable_bytes(const tw_candidate *candidate) {
    const uint64_t reserve = TW_MIN((candidate->total_bytes - TW_MIN(candidate->total_bytes, TW_GIB)) / 32, TW_GIB);
    return candidate->free_bytes - TW_MIN(candidate->free_bytes, reserve);
}

static bool is_allowed(const tw_plan *plan, size_t device) {
    bool listed = !plan->problem.order;
    for (size_t i = 0; i < plan->problem.order_count; i++) {
        listed |= plan->order[i] == device;
    }
    return device == TW_HOST ? !plan->options.texts->workers_only : listed;
}

static size_t find_offload_host(const tw_survey *survey, size_t device) {
    const tw_session *machine = survey->remotes[device] ? tw_cluster_session(survey->remotes[device]) : NULL;
    for (size_t other = 0; !survey->candidates[device].is_cpu && other < survey->count; other++) {
        if (survey->candidates[other].is_cpu &&
            (survey->remotes[other] ? tw_cluster_session(survey->remotes[other]) : NULL) == machine) {
            return other;
        }
    }
    return TW_NO_OFFLOAD_HOST;
}

static bool read_order(tw_plan *plan, const char *list, tw_error *error) {
    const tw_survey *survey = &plan->survey;
    const char *separator = plan->options.texts->is_for_bench ? "/" : ",";
    plan->problem.order = plan->order;
    for (const char *name = strcmp(list, "none") ? list : ""; *name; name += strspn(name, separator)) {
        const size_t length = strcspn(name, separator);
        size_t device = TW_HOST + 1;
        while (device < survey->count && (strlen(survey->candidates[device].name) != length ||
                                          strncasecmp(survey->candidates[device].name, name, length) != 0)) {
            device++;
        }
        if (device == survey->count || is_allowed(plan, device)) {
            return tw_fail(error, TW_INVALID, "--device names '%.*s'%s", (int)length, name,
                           device == survey->count ? ", which is not among the devices that a plan may use" : " twice");
        }
        if (plan->problem.order_count == TW_LLAMA_DEVICES) {
            return tw_fail(error, TW_INVALID, "--device names more than llama.cpp's %d devices", TW_LLAMA_DEVICES);
        }
        plan->order[plan->problem.order_count++] = device;
        name += length;
    }
    return true;
}

static bool pose(tw_plan *plan, tw_error *error) {
    const tw_survey *survey = &plan->survey;
    tw_plan_options *options = &plan->options;
    const uint64_t slots = survey->model.layer_count + 1;
    plan->problem = (tw_problem){
        .demand = &plan->demand,
        .devices = plan->devices,
        .device_count = survey->count,
        .hops = plan->hops,
        .goal = options->goal,
        .host_layers = options->gpu_layers == UINT64_MAX ? TW_ANY_COUNT : slots - TW_MIN(slots, options->gpu_layers),
    };
    const char *named = options->texts->devices;
    if (named && strcmp(named, "auto") != 0 && !read_order(plan, named, error)) {
        return false;
    }
    for (size_t device = 0; device < survey->count; device++) {
        const tw_candidate *candidate = &survey->candidates[device];
        const bool is_usable = !*candidate->trouble && is_allowed(plan, device);
        plan->devices[device] = (tw_plan_device){
            .memory = is_usable ? usable_bytes(candidate) : 0,
            .pace = {candidate->speeds.pace[TW_FOR_DECODE], candidate->speeds.pace[TW_FOR_PROMPT]},
            .output_pace = candidate->speeds.output_pace,
            .offload_host = find_offload_host(survey, device),
            .is_local = !survey->remotes[device],
        };
        // If one device lacks it, llama.cpp does without it on all.
        options->shape.flash_attention &= !is_usable || candidate->has_flash_attention;
        for (size_t to = 0; to < survey->count; to++) {
            plan->hops[device * survey->count + to] = tw_survey_hop(survey, device, to);
        }
    }
    if (!options->shape.context) {
        options->shape.context = TW_MAX(TW_MIN(survey->model.trained_context, TW_MAX_CONTEXT), TW_CONTEXT_STEP);
    }
    tw_estimate_demand(&plan->demand, &survey->model, &options->shape);
    return true;
}

// ---- When it does not fit

static bool fits_at_all(const tw_plan *plan, bool *fits, tw_error *error) {
    tw_solution solution;
    const bool solved = tw_solve(&plan->problem, TW_ANY_THAT_FITS, &solution, error);
    *fits = solution.fits;
    return solved;
}

// To the next MiB.
static bool find_missing_bytes(tw_plan *plan, size_t device, tw_error *error) {
    uint64_t enough = 2 + plan->demand.scratch / TW_MIB;
    for (size_t layer = 0; layer <= plan->demand.layer_count; layer++) {
        enough += plan->demand.layers[layer].bytes / TW_MIB + 1;
    }
    const uint64_t before = plan->devices[device].memory, present = usable_bytes(&plan->survey.candidates[device]);
    bool going = true;
    for (uint64_t too_little = 0, tried = enough; going && tried > too_little; tried = (too_little + enough) / 2) {
        bool fits;
        plan->devices[device].memory = present + tried * TW_MIB;
        going = fits_at_all(plan, &fits, error);
        *(fits ? &enough : &too_little) = tried;
        plan->short_bytes = fits ? tried * TW_MIB : plan->short_bytes;
    }
    plan->devices[device].memory = before;
    plan->short_device = device;
    return going;
}

static bool find_fitting_context(tw_plan *plan, tw_error *error) {
    tw_run_shape shape = plan->options.shape;
    uint64_t fitting = 0, too_many = (shape.context + TW_CONTEXT_STEP - 1) / TW_CONTEXT_STEP;
    bool going = true;
    while (going && fitting + 1 < too_many) {
        const uint64_t steps = (fitting + too_many) / 2;
        bool fits;
        shape.context = steps * TW_CONTEXT_STEP;
        tw_estimate_demand(&plan->demand, &plan->survey.model, &shape);
        going = fits_at_all(plan, &fits, error);
        *(fits ? &fitting : &too_many) = steps;
    }
    plan->fitting_context = fitting * TW_CONTEXT_STEP;
    tw_estimate_demand(&plan->demand, &plan->survey.model, &plan->options.shape);
    return going;
}

static bool find_shortfall(tw_plan *plan, tw_error *error) {
    size_t largest = TW_HOST;
    for (size_t device = TW_HOST + 1; device < plan->survey.count; device++) {
        // More memory would not help a device that was left out for another reason.
        if (is_allowed(plan, device) && !*plan->survey.candidates[device].trouble &&
            (largest == TW_HOST || plan->devices[device].memory > plan->devices[largest].memory)) {
            largest = device;
        }
    }
    return (largest == TW_HOST || find_missing_bytes(plan, largest, error)) &&
           (plan->short_bytes || !is_allowed(plan, TW_HOST) || find_missing_bytes(plan, TW_HOST, error)) &&
           find_fitting_context(plan, error);
}

bool tw_make_plan(tw_plan *plan, const tw_plan_options *options, tw_error *error) {
    tw_solution solution;
    plan->options = *options;
    if (!pose(plan, error) || !tw_solve(&plan->problem, TW_BEST, &solution, error)) {
        return false;
    }
    plan->fits = solution.fits;
    plan->placement = solution.placement;
    if (plan->fits) {
        tw_choose_split_mode(plan);
    }
    return plan->fits || find_shortfall(plan, error);
}

uint64_t tw_planned_bytes(const tw_plan *plan, size_t device) {
    const tw_tensor_split *split = &plan->tensor_split;
    const size_t position = tw_position_in_split(split, device);
    return position < split->count ? split->bytes[position] : tw_memory_used(&plan->problem, &plan->placement, device);
}

double tw_planned_share(const tw_plan *plan, size_t device) {
    const tw_tensor_split *split = &plan->tensor_split;
    const size_t position = tw_position_in_split(split, device);
    return position < split->count ? (double)split->shares[position] / (double)tw_total_shares(split) : 0;
}

// ---- Explaining

tw_sentence tw_describe_shortfall(const tw_plan *plan) {
    tw_sentence said;
    const size_t size = sizeof said.text, device = plan->short_device;
    tw_format(said.text, size, "the model does not fit with a context of %" PRIu64 ": ", plan->options.shape.context);
    if (plan->short_bytes) {
        const tw_cluster_device *remote = plan->survey.remotes[device];
        tw_append(said.text, size, "it needs %s more free memory on %s (%s)", tw_size_text(plan->short_bytes).text,
                  plan->survey.candidates[device].name, remote ? tw_cluster_address(remote) : "this machine");
    } else {
        tw_append(said.text, size, "the flags given and the devices left out leave no device for some layers");
    }
    if (plan->fitting_context) {
        tw_append(said.text, size, "; it would fit with -c %" PRIu64, plan->fitting_context);
    } else {
        tw_append(said.text, size, "; no smaller context would fit");
    }
    return said;
}

static void explain_choice(const tw_plan *plan, size_t device, tw_sentence *said) {
    const tw_problem *problem = &plan->problem;
    const size_t layer = plan->survey.model.typical_layer;
    size_t slowest = plan->placement.stages[0].device, used = 0;
    for (size_t i = 0; i < plan->placement.count; i++) {
        const tw_stage *stage = &plan->placement.stages[i];
        const bool is_slower =
            problem->devices[stage->device].pace[problem->goal] > problem->devices[slowest].pace[problem->goal];
        slowest = is_slower && stage->first < plan->demand.layer_count ? stage->device : slowest;
        used += stage->device != TW_HOST;
    }
    const double ratio =
        tw_layer_time(problem, problem->goal, device, layer) / tw_layer_time(problem, problem->goal, slowest, layer);
    const double trip = tw_cross(problem, problem->goal, TW_HOST, device, layer).time +
                        tw_cross(problem, problem->goal, device, TW_HOST, layer).time;
    if (ratio > CLEARLY_SLOWER) {
        tw_format(said->text, sizeof said->text,
                  "a layer takes %.1f times as long as on %s, and the faster devices have room", ratio,
                  plan->survey.candidates[slowest].name);
    } else if (used == TW_LLAMA_DEVICES) {
        tw_format(said->text, sizeof said->text, "llama.cpp takes at most %d devices", TW_LLAMA_DEVICES);
    } else if (ratio * CLEARLY_SLOWER > 1 || device == TW_HOST) {
        tw_format(said->text, sizeof said->text,
                  "the others have room, and sharing the layers with it would save no time");
    } else {
        tw_format(said->text, sizeof said->text,
                  "it is faster than %s, but would save less than its links cost (%.1f ms there and back)",
                  plan->survey.candidates[slowest].name, 1000 * trip);
    }
}

tw_sentence tw_why_left_out(const tw_plan *plan, size_t device) {
    const tw_candidate *candidate = &plan->survey.candidates[device];
    const tw_layer *layer = &plan->demand.layers[plan->survey.model.typical_layer];
    const uint64_t least = plan->demand.scratch + layer->bytes;
    tw_sentence said = {""};
    if (plan->fits && tw_planned_bytes(plan, device)) {
        return said;
    }
    if (*candidate->trouble) {
        tw_format(said.text, sizeof said.text, "%s", candidate->trouble);
    } else if (!is_allowed(plan, device)) {
        tw_format(said.text, sizeof said.text, "--device does not name it");
    } else if (plan->tensor_split.count) {
        tw_format(said.text, sizeof said.text, "%s",
                  plan->survey.remotes[device] ? "the tensor split would be no faster with it"
                                               : "only workers' devices take part in a tensor split");
    } else if (plan->devices[device].memory < least) {
        tw_format(said.text, sizeof said.text, "it has %s to spare, and one layer needs %s with its working space",
                  tw_size_text(plan->devices[device].memory).text, tw_size_text(least).text);
    } else if (plan->fits && plan->problem.host_layers == (device == TW_HOST ? 0 : plan->demand.layer_count + 1)) {
        tw_format(said.text, sizeof said.text, "-ngl leaves it no layers");
    } else if (plan->fits) {
        explain_choice(plan, device, &said);
    }
    return said;
}

static double predict_time(const tw_plan *plan, tw_goal goal) {
    return plan->tensor_split.count ? plan->tensor_split.time[goal]
                                    : tw_predict(&plan->problem, goal, &plan->placement).total;
}

tw_predicted_rates tw_predict_rates(const tw_plan *plan) {
    const double token = predict_time(plan, TW_FOR_DECODE);
    const uint64_t prompt = plan->demand.tokens[TW_FOR_PROMPT] * plan->demand.passes[TW_FOR_PROMPT];
    return (tw_predicted_rates){
        .seconds_per_token = token,
        .decode_tokens_per_second = 1 / token,
        .prompt_tokens_per_second = (double)prompt / predict_time(plan, TW_FOR_PROMPT),
        .prompt_tokens = prompt,
    };
}
