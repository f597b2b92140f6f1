// Element-wise kernels: one item for each of n elements.

// The finaliser of MurmurHash3. The host computes the same values, so results can be compared.
FUNCTION unsigned scramble(unsigned x) {
    x = (x ^ (x >> 16)) * 0x85ebca6bu;
    x = (x ^ (x >> 13)) * 0xc2b2ae35u;
    return x ^ (x >> 16);
}

// In [0, 1).
FUNCTION float unit_random(unsigned index, unsigned seed) {
    return (float)(scramble(index ^ scramble(seed + 0x9e3779b9u)) >> 8) * (1.0f / 16777216.0f);
}

KERNEL random_uniform(ARGUMENTS) {
    const unsigned i = ITEM;
    if (i < n) out[i] = scale * unit_random(i, seed);
}

// By the Box-Muller transform.
KERNEL random_normal(ARGUMENTS) {
    const unsigned i = ITEM;
    if (i >= n) return;
    const float radius = sqrtf(-2.0f * logf(1.0f - unit_random(i, seed)));
    out[i] = scale * radius * cosf(6.2831853f * unit_random(i, ~seed));
}

// These two stride through the array, so that any number of groups can do all of it.
KERNEL vector_add(ARGUMENTS) {
    for (size_t i = ITEM; i < n; i += ITEMS) out[i] = a[i] + b[i];
}

KERNEL vector_copy(ARGUMENTS) {
    for (size_t i = ITEM; i < n; i += ITEMS) out[i] = a[i];
}
