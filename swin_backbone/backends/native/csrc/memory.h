// Working memory. All of it is taken before the threads start, where a failure can be reported.
#pragma once

#include <sys/mman.h>

#include <memory>
#include <new>

#include "bf16.h"

class Floats {
  public:
    Floats() = default;
    explicit Floats(Index count)
        : data_(static_cast<float*>(::operator new(sizeof(float) * count, kAlignment))) {}

    static Floats zeros(Index count) {
        Floats floats(count);
        std::fill_n(floats.data_.get(), count, 0.0F);
        return floats;
    }

    // A copy of `values`, with zeros up to whole vectors. Null for null.
    static Floats padded(const float* values, Index count) {
        if (values == nullptr) return {};
        Floats floats = zeros(round_up(count, kLanes));
        std::copy_n(values, count, floats.data_.get());
        return floats;
    }

    operator float*() const { return data_.get(); }

  private:
    static constexpr std::align_val_t kAlignment{64};
    struct Release {
        void operator()(float* data) const { ::operator delete(data, kAlignment); }
    };
    std::unique_ptr<float, Release> data_;
};

// Rows of whole vectors. An odd number of cache lines apart, they do not evict each other.
struct Matrix {
    Index stride = 0;
    Floats data;

    Matrix() = default;
    Matrix(Index rows, Index columns)
        : stride((ceil_div(columns, 16) | 1) * 16), data(rows * stride) {}

    INLINE float* operator[](Index row) const { return data + row * stride; }
    Rows rows() const { return {Row(data), stride}; }
};

// Asks Linux for huge pages. A fresh tensor otherwise costs a page fault for each 4 KiB, which is
// more than filling it does.
inline void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] Index bytes) {
#if defined(MADV_HUGEPAGE)
    constexpr std::size_t kHuge = std::size_t{1} << 21;
    auto space = static_cast<std::size_t>(bytes);
    if (data != nullptr && std::align(kHuge, kHuge, data, space) != nullptr) {
        madvise(data, space / kHuge * kHuge, MADV_HUGEPAGE);
    }
#endif
}
