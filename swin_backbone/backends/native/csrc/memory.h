// Working memory. All of it is taken before the threads start, where a failure can be reported.
#pragma once

#include <atomic>
#include <memory>
#include <new>

#include "bf16.h"
#include "system.h"

// While one of these lives, its thread takes working memory from a block that is kept between
// calls. Pages that no call has touched cost nothing. What does not fit comes from the heap, and so
// does all of a call that runs while another has the block.
class KeptMemory {
  public:
    KeptMemory() : is_held_(kBytes > 0 && !is_taken_.exchange(true)) {
        if (!is_held_) return;
        if (block_ == nullptr) {
            block_ = reserve_pages(kBytes);
            prefer_huge_pages(block_, kBytes);
        }
        next_ = block_;
        left_ = block_ == nullptr ? 0 : kBytes;
        std::align(std::size_t{1} << 21, 0, next_, left_);
    }

    ~KeptMemory() {
        left_ = 0;
        if (is_held_) is_taken_ = false;
    }

    KeptMemory(const KeptMemory&) = delete;
    KeptMemory& operator=(const KeptMemory&) = delete;

    // Null if there is no room, or for a small piece. The heap keeps those by itself, and without
    // them glibc's was measured to fragment more around torch's tensors.
    static float* take(Index count) {
        const auto bytes = static_cast<std::size_t>(round_up(count, 16)) * sizeof(float);
        if (bytes < (std::size_t{64} << 10) || bytes >= left_) return nullptr;
        left_ -= bytes;
        return static_cast<float*>(std::exchange(next_, static_cast<char*>(next_) + bytes));
    }

  private:
#if defined(__SANITIZE_ADDRESS__)  // which sees an overrun only of memory from the heap
    static constexpr std::size_t kBytes = 0;
#else
    static constexpr std::size_t kBytes = std::size_t{64} << 20;
#endif
    static inline std::atomic<bool> is_taken_{false};
    static inline void* block_ = nullptr;
    static inline thread_local void* next_ = nullptr;
    static inline thread_local std::size_t left_ = 0;
    bool is_held_;
};

class Floats {
  public:
    Floats() = default;
    explicit Floats(Index count) : data_(KeptMemory::take(count)) {
        if (data_ != nullptr) return;
        data_ = static_cast<float*>(::operator new(sizeof(float) * count, kAlignment));
        owned_.reset(data_);
    }

    static Floats zeros(Index count) {
        Floats floats(count);
        std::fill_n(floats.data_, count, 0.0F);
        return floats;
    }

    // A copy of `values`, with zeros up to whole vectors. Null for null.
    static Floats padded(const float* values, Index count) {
        if (values == nullptr) return {};
        Floats floats = zeros(round_up(count, kLanes));
        std::copy_n(values, count, floats.data_);
        return floats;
    }

    operator float*() const { return data_; }

  private:
    static constexpr std::align_val_t kAlignment{64};
    struct Release {
        void operator()(float* data) const { ::operator delete(data, kAlignment); }
    };
    float* data_ = nullptr;
    std::unique_ptr<float, Release> owned_;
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
