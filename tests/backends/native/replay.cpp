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

static bool receive(void* to, std::size_t size) { return std::fread(to, 1, size, stdin) == size; }

struct Tensor {
    std::size_t field, size;  // in bytes: where the call points at it, and how large it is
};

template <class Arguments>
static int replay(int (*function)(const Arguments*), std::size_t count) {
    Arguments call;
    std::vector<Tensor> tensors(count);
    std::vector<void*> memory;
    if (!receive(&call, sizeof call) || !receive(tensors.data(), count * sizeof(Tensor))) return 2;
    for (const Tensor& tensor : tensors) {
        memory.push_back(std::malloc(tensor.size));
        if (!receive(memory.back(), tensor.size)) return 2;
        std::memcpy(reinterpret_cast<char*>(&call) + tensor.field, &memory.back(), sizeof(void*));
    }
    call.runtime = {GOMP_parallel, GOMP_barrier, omp_get_thread_num, omp_get_num_threads};
    if (function(&call) != 0) return 3;
    for (std::size_t i = 0; i < count; ++i) {
        std::fwrite(memory[i], 1, tensors[i].size, stdout);
        std::free(memory[i]);
    }
    return std::fflush(stdout);
}

int main() {
    int status = 0;
    for (std::size_t head[2]; status == 0 && receive(head, sizeof head);) {
        const auto [kind, count] = head;  // in the order of `calls.FUNCTIONS`
        if (kind == 0) status = replay(swin_step, count);
        if (kind == 1) status = replay(swin_roi_align, count);
        if (kind == 2) status = replay(swin_deformable_attention, count);
        if (kind == 3) status = replay(swin_deformable_conv, count);
    }
    return status;
}
