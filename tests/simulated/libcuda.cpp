// A stand-in for libcuda that runs our kernels' own source on the host, one thread after another.
#include <cstring>
#define __global__
#define __device__
static struct { unsigned x; } blockIdx, blockDim, threadIdx, gridDim;
#include "chain.cu"
#include "copy.cu"
#include "sm_vote.cu"

#define ARGUMENT(type, n) *(type*)arguments[n]
extern "C" {
int cuModuleLoadData(void** module, const char* image) { return memcmp(image, "\177ELF", 4) ? 200 : 0; }
int cuModuleGetFunction(char** function, void* module, const char* name) { return !(*function = strdup(name)); }
int cuMemHostRegister_v2(void* pointer, size_t size, unsigned flags) { return flags != 2; }
int cuMemHostGetDevicePointer_v2(void** address, void* pointer, unsigned flags) { return *address = pointer, flags; }
int cuMemHostUnregister(void* pointer) { return 0; }
int cuGetErrorName(int status, const char** text) { return *text = "CUDA_ERROR_NOT_FOUND", 0; }

int cuLaunchKernel(const char* name, unsigned grid, unsigned, unsigned, unsigned block, unsigned, unsigned, unsigned,
                   void*, void** arguments, void**) {
  gridDim.x = grid, blockDim.x = block;
  for (blockIdx.x = 0; blockIdx.x < grid; blockIdx.x++)
    for (threadIdx.x = 0; threadIdx.x < block; threadIdx.x++)
      if (!strcmp(name, "chain_fp64"))
        chain_fp64(ARGUMENT(double*, 0), ARGUMENT(double*, 1), ARGUMENT(double*, 2), ARGUMENT(int, 3));
      else if (!strcmp(name, "chain_fp16"))
        chain_fp16(ARGUMENT(Half2*, 0), ARGUMENT(Half2*, 1), ARGUMENT(Half2*, 2), ARGUMENT(int, 3));
      else if (!strcmp(name, "copy_words"))
        copy_words(ARGUMENT(Word*, 0), ARGUMENT(Word*, 1), ARGUMENT(unsigned long long, 2));
#define VOTE(unit) else if (!strcmp(name, "vote_" #unit)) vote_##unit(ARGUMENT(unsigned*, 0), ARGUMENT(unsigned*, 1), ARGUMENT(int, 2));
      VOTE(fp32) VOTE(fp64) VOTE(special) VOTE(shared)
      else
        return 500;  // a warp's matrix instruction cannot run one thread at a time
  return 0;
}
}
