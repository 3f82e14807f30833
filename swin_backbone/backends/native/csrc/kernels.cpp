// The library's entry points. It is built once for each set of vector instructions.
//
// The words that these files use:
//
//   lane     One float of a vector register. A vector has kLanes of them.
//   unit     The least that a step can take by itself: a window for attention, and else a token
//            or a patch.
//   strip    A run of units that goes through all the layers of a step while it is in the cache.
//            In a strip's buffers, each real token is a row.
//   team     The threads that work on one strip together. Each is a member. Where the strips are
//            solo, every thread is a team of one, and takes strips of its own.
//   depth    The axis that a matrix product sums over.
//   pair     Two bf16 that follow each other along the depth, in one lane. One step along the
//            depth is one float, or one pair.
//   tile     kTileRows x kTileColumns of a product's result, which stay in registers.
//   panel    kTileColumns columns of a product's right operand, packed in the order that a tile
//            reads them.
//   block    Of a product: as many panels, to such a depth, as stay in the second cache. Of
//            attention: the queries that are taken at one time.
//   seam     The line in a shifted window across which tokens are not neighbours in the image.
#include "branch.h"
#include "deformable_attention.h"
#include "deformable_conv.h"
#include "output_norm.h"
#include "patches.h"
#include "peak.h"
#include "roi_align.h"

namespace {

template <class Step, class Arguments>
void run_step(const Arguments& call) {
    Step step(call);
    in_parallel(call, [&](const Member& member) { step.run(member); });
}

// Returns 0, or 1 if there was not enough memory.
template <class Body>
int with_memory(Body body) {
    const KeptMemory memory;
    try {
        body();
    } catch (const std::bad_alloc&) {
        return 1;
    }
    return 0;
}

}  // namespace

// By this, Python notices a library that was built from other source.
EXPORT Index swin_size_of_calls() {
    return sizeof(Call) + sizeof(RoiAlignCall) + sizeof(DeformableAttentionCall) +
           sizeof(DeformableConvCall) + sizeof(PeakCall);
}

EXPORT int swin_has_amx() { return has_amx_unit() ? 1 : 0; }

EXPORT int swin_uses_amx() { return has_amx() ? 1 : 0; }

EXPORT void swin_prefer_huge_pages(void* data, Index bytes) { prefer_huge_pages(data, bytes); }

EXPORT int swin_step(const Call* call) {
    return with_memory([&] {
        if (call->kind == kAttention) attention_step(*call);
        if (call->kind == kBranch) run_step<Branch>(*call);
        if (call->kind == kPatches) run_step<Patches>(*call);
        if (call->kind == kOutputNorm) output_norm_step(*call);
    });
}

EXPORT int swin_roi_align(const RoiAlignCall* call) {
    return with_memory([&] { roi_align_step(*call); });
}

EXPORT int swin_deformable_attention(const DeformableAttentionCall* call) {
    return with_memory([&] { run_step<DeformableAttention>(*call); });
}

EXPORT int swin_deformable_conv(const DeformableConvCall* call) {
    return with_memory([&] { run_step<DeformableConv>(*call); });
}

EXPORT int swin_peak(const PeakCall* call) {
    return with_memory([&] { peak_step(*call); });
}
