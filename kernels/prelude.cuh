// The few words in which CUDA and OpenCL differ, so that each kernel is written once.
#ifdef __OPENCL_VERSION__
#define KERNEL __kernel void
#define FUNCTION
#define GLOBAL __global
#define SHARED __local
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define LANE ((unsigned)get_local_id(0))
#define GROUP ((unsigned)get_group_id(0))
#define GROUPS ((unsigned)get_num_groups(0))
#define ITEM ((unsigned)get_global_id(0))
#define ITEMS (get_global_size(0))
#define sqrtf sqrt
#define logf log
#define cosf cos
#define fmaxf fmax
#else
#define KERNEL extern "C" __global__ void
#define FUNCTION static __device__ inline
#define GLOBAL
#define SHARED __shared__
#define BARRIER() __syncthreads()
#define LANE (threadIdx.x)
#define GROUP (blockIdx.x)
#define GROUPS (gridDim.x)
#define ITEM (blockIdx.x * blockDim.x + threadIdx.x)
#define ITEMS ((size_t)gridDim.x * blockDim.x)
#endif

// Every built-in kernel takes the same arguments, since not every driver checks them.
#define ARGUMENTS GLOBAL float *out, GLOBAL const float *a, GLOBAL const float *b, unsigned n, unsigned seed, float scale
