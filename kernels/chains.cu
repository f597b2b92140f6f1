// Arithmetic with no memory traffic. Each item does n rounds, and writes out[LANE].
// seed is the number of groups' worth of work. With fewer groups than that, they are persistent:
// each takes the next share when it has done one.

#define CHAINS 4    // independent multiply-adds an item, which hide each other's latency
#define VALUES 120  // enough live values to use up whatever registers the compiler allows

KERNEL multiply_add(ARGUMENTS) {
    for (unsigned share = GROUP; share < seed; share += GROUPS) {
        float x[CHAINS];
        // The share is in the sum only so that no compiler can do the work once for all of them.
        for (unsigned chain = 0; chain < CHAINS; chain++) x[chain] = (float)(LANE + chain) + (float)share * 1e-20f;
#pragma unroll 32
        for (unsigned round = 0; round < n; round++)
            for (unsigned chain = 0; chain < CHAINS; chain++) x[chain] = x[chain] * 0.999f + scale;
        out[LANE] = x[0] + x[1] + x[2] + x[3];
    }
}

KERNEL many_registers(ARGUMENTS) {
    float x[VALUES], sum = 0.0f;
#pragma unroll
    for (unsigned i = 0; i < VALUES; i++) x[i] = (float)(LANE + i);
#pragma unroll 1
    for (unsigned round = 0; round < n; round++) {
#pragma unroll
        for (unsigned i = 0; i < VALUES; i++) x[i] = x[(i + 1) % VALUES] * 0.5f + x[i] * scale;
    }
#pragma unroll
    for (unsigned i = 0; i < VALUES; i++) sum += x[i];
    out[LANE] = sum;
}
