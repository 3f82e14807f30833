// The library's entry points. It is built once for each set of vector instructions.
#include "branch.h"
#include "output_norm.h"
#include "patches.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace {

template <class Step>
void run_step(const Call& call) {
    Step step(call);
    in_parallel(call, [&](const Member& member) { step.run(member); });
}

}  // namespace

EXPORT Index swin_call_size() { return sizeof(Call); }

EXPORT int swin_uses_amx() { return has_amx() ? 1 : 0; }

EXPORT void swin_prefer_huge_pages(void* data, Index bytes) { prefer_huge_pages(data, bytes); }

// Returns 0, or 1 if there was not enough memory.
EXPORT int swin_run(const Call* call) {
    try {
        if (call->kind == kAttention) attention_step(*call);
        if (call->kind == kBranch) run_step<Branch>(*call);
        if (call->kind == kPatches) run_step<Patches>(*call);
        if (call->kind == kOutputNorm) output_norm_step(*call);
    } catch (const std::bad_alloc&) {
        return 1;
    }
    return 0;
}
