// The kernels as a program, for sanitizers and emulators, which cannot host torch.
//
// It reads a call and its tensors, each into memory of exactly its size, and writes them back.
#include <omp.h>

#include <cstddef>
#include <cstdio>
#include <cstdlib>

#include "../../../swin_backbone/backends/native/csrc/kernels.cpp"

extern "C" void GOMP_parallel(void (*)(void*), void*, unsigned, unsigned);
extern "C" void GOMP_barrier();

constexpr std::size_t kFirst = offsetof(Call, x);
constexpr std::size_t kPointers = (offsetof(Call, is_backward) - kFirst) / sizeof(void*);

static bool receive(void* to, std::size_t size) { return std::fread(to, 1, size, stdin) == size; }

int main() {
    for (Call call; receive(&call, sizeof call); std::fflush(stdout)) {
        void* tensors[kPointers];
        std::size_t sizes[kPointers];
        if (!receive(sizes, sizeof sizes)) return 2;
        for (std::size_t i = 0; i < kPointers; ++i) {
            tensors[i] = sizes[i] > 0 ? std::malloc(sizes[i]) : nullptr;
            if (sizes[i] > 0 && !receive(tensors[i], sizes[i])) return 2;
        }
        std::memcpy(reinterpret_cast<char*>(&call) + kFirst, tensors, sizeof tensors);
        call.runtime = {GOMP_parallel, GOMP_barrier, omp_get_thread_num, omp_get_num_threads};
        if (swin_run(&call) != 0) return 3;
        for (std::size_t i = 0; i < kPointers; ++i) {
            if (sizes[i] > 0) std::fwrite(tensors[i], 1, sizes[i], stdout);
            std::free(tensors[i]);
        }
    }
}
