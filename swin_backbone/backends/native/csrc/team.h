// Threads. Work is shared out by index alone wherever its order could change a sum.
#pragma once

#include <atomic>

#include "system.h"
#include "vector.h"

struct Range {
    Index begin, end;

    Index size() const { return end - begin; }
};

constexpr Range part_of(Index total, Index part, Index parts) {
    return {total * part / parts, total * (part + 1) / parts};
}

// One thread of a team. `Member{}` is a team of one.
struct Member {
    Index index = 0, count = 1;
    void (*barrier)() = nullptr;

    Range share(Index total) const { return part_of(total, index, count); }

    void wait() const {
        if (count > 1) barrier();
    }
};

// Treats denormal numbers as zero for as long as it lives. A masked logit's weight is about 1e-44,
// and x86 takes a hundred cycles over such a number.
class FlushDenormals {
#if defined(__x86_64__)
  public:
    FlushDenormals() { _mm_setcsr(before_ | 0x8040); }
    ~FlushDenormals() { _mm_setcsr(before_); }
    FlushDenormals(const FlushDenormals&) = delete;
    FlushDenormals& operator=(const FlushDenormals&) = delete;

  private:
    unsigned before_ = _mm_getcsr();
#endif
};

// Runs `body(member)` on each thread. OpenMP may grant fewer than `call.threads`.
template <class Body>
void in_parallel(const Pass& call, Body body) {
    auto on_thread = [&] {
        [[maybe_unused]] const FlushDenormals flush;
        const Runtime& runtime = call.runtime;
        body(call.threads == 1
                 ? Member{}
                 : Member{runtime.thread_index(), runtime.thread_count(), runtime.barrier});
    };
    if (call.threads == 1) return on_thread();
    const auto start = [](void* function) { (*static_cast<decltype(on_thread)*>(function))(); };
    start_threads(call.runtime, start, &on_thread, call.threads);
}

// Hands the next job to whichever thread is free, so that a slow core holds nobody up.
class Queue {
  public:
    template <class Body>
    void drain(Index jobs, Body body) {
        for (Index job = next_++; job < jobs; job = next_++) body(job);
    }

  private:
    std::atomic<Index> next_{0};
};
