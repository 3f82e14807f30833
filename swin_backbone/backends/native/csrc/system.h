// All that differs between Linux, macOS and Windows.
#pragma once

#include <cstddef>
#include <memory>
#include <new>

#include "call.h"

#if defined(_WIN32)
#define EXPORT extern "C" __declspec(dllexport)

// Memory that stays for the life of the process, and costs nothing until it is touched; or null.
inline void* reserve_pages(std::size_t bytes) { return ::operator new(bytes, std::nothrow); }

inline void prefer_huge_pages(void* /*data*/, Index /*bytes*/) {}

// Runs `body(data)` on that many of torch's threads.
inline void start_threads(const Runtime& runtime, void (*body)(void*), void* data, Index threads) {
    runtime.set_next_count(static_cast<int>(threads));
    runtime.fork(1, 1, body, data);
}

#else
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>

#define EXPORT extern "C" __attribute__((visibility("default")))

inline void* reserve_pages(std::size_t bytes) {
    void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    return pages == MAP_FAILED ? nullptr : pages;
}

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

// Throws bad_alloc if a limit on memory leaves no room for the stacks of `count` more threads.
// OpenMP ends the process when it cannot start one, and does not tell which it has started already.
inline void check_room_for_threads(Index count) {
    const auto is_limited = [](auto resource) {
        rlimit limit{};
        return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
    };
    if (!is_limited(RLIMIT_AS) && !is_limited(RLIMIT_DATA)) return;
    constexpr std::size_t kBesideStack = std::size_t{1} << 20;  // its guard and its own variables
    std::size_t stack = 0;
    pthread_attr_t defaults;
    pthread_attr_init(&defaults);
    pthread_attr_getstacksize(&defaults, &stack);
    pthread_attr_destroy(&defaults);
    const std::size_t bytes = count * (stack + kBesideStack);
    void* room =
        mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON | MAP_NORESERVE, -1, 0);
    if (room == MAP_FAILED) throw std::bad_alloc();
    munmap(room, bytes);
}

inline void start_threads(const Runtime& runtime, void (*body)(void*), void* data, Index threads) {
    check_room_for_threads(threads - 1);
    runtime.parallel(body, data, static_cast<unsigned>(threads), 0);
}
#endif
