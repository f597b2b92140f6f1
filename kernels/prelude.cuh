// The few words in which GPU languages differ, so that each kernel is written once.
#define KERNEL extern "C" __global__ void
#define FUNCTION static __device__ inline
#define GLOBAL
#define SHARED __shared__
#define BARRIER() __syncthreads()
#define LANE (threadIdx.x)
#define GROUP (blockIdx.x)
#define ITEM (blockIdx.x * blockDim.x + threadIdx.x)

// Every built-in kernel takes the same arguments, since no driver checks them.
#define ARGUMENTS GLOBAL float *out, GLOBAL const float *a, GLOBAL const float *b, unsigned n, unsigned seed, float scale
